"""The pieces of scripts/benchmark.py. Each runs as a process of its own."""
