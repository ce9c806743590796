"""`brainseg train` from a clone that is not installed, as torchrun and SLURM start it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "BrainSegExtension"))

from brainseg.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
