"""`prepare` packs scans into arrays; `fit` trains on them with torch, numpy and safetensors."""
