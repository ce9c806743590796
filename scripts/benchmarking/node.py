"""`DICOM SCRATCH` sends a schwannoma exam to a node, and times its draft from the quiet time on."""

import subprocess
import sys
import time
from pathlib import Path

import pydicom

import brainseg
from stress_node import ENVIRONMENT, dcmtk, free_port

_QUIET_S = 2

if __name__ == "__main__":
    exam, scratch, port = Path(sys.argv[1]), Path(sys.argv[2]), free_port()
    command = [sys.executable, "-m", "brainseg", "serve", "--task", "vs", "--port", port]
    command += ["--out", str(scratch / "node"), "--quiet", str(_QUIET_S)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as node:
        try:
            assert node.stdout and node.stdout.readline()
            for number in range(1, 4):
                (copy := scratch / f"patient-{number}").mkdir()
                for file in exam.rglob("*.dcm"):
                    dataset = pydicom.dcmread(file)
                    dataset.PatientID = f"P{number}"
                    dataset.save_as(copy / file.name)
                start = time.perf_counter()
                sender = [
                    dcmtk("storescu"),
                    "-aec",
                    "BRAINSEG",
                    "+sd",
                    "127.0.0.1",
                    port,
                    str(copy),
                ]
                subprocess.run(sender, check=True, env=ENVIRONMENT)
                sent = time.perf_counter()
                while (
                    sum(bool(e.folder) for e in brainseg.queue_entries(scratch / "node")) < number
                ):
                    time.sleep(0.05)
                late = time.perf_counter() - sent - _QUIET_S
                print(f"node: received in {sent - start:.1f} s; {late:.2f} s after the quiet time")
        finally:
            node.terminate()
