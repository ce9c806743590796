"""Starts the worker: `python -m BrainSegSlicer.worker_start FOLDER SLICER_PID [PACKAGES]`.

Slicer's launcher puts its own packages ahead of any PYTHONPATH, so the private ones are put first
here, before anything has imported NumPy.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[:0] = sys.argv[3:]

    from brainseg.core.own_process import tune_process

    tune_process(will_segment=True)

    from BrainSegSlicer.worker_main import main

    main(Path(sys.argv[1]), int(sys.argv[2]))
