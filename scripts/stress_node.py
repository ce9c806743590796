"""Send many exams to a node from several senders at once, while it is killed at random moments.

Each exam that was acknowledged must have exactly one result, and that must arrive. It needs dcmtk.
"""

import argparse
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydicom

import brainseg
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.objects import item, new_uid
from brainseg.io.image_file import read_image_file
from brainseg.tasks.registry import get_task

ENVIRONMENT = os.environ | {"TCP_NODELAY": "1"}


def dcmtk(name: str) -> str:
    return shutil.which(name, path=os.defpath) or sys.exit("This needs dcmtk.")


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def send_exam(number: int, folder: Path, port: str) -> int:
    """As a scanner does, it sends the whole exam again until all of it is acknowledged."""
    patient = item(
        PatientID=f"P{number}", StudyInstanceUID=new_uid(), FrameOfReferenceUID=new_uid()
    )
    exam, tries = folder / f"exam-{number}", 1
    write_mr_series(exam, read_image_file(get_task("vs").sample("t1c")), patient, "T1 post")
    command = [dcmtk("storescu"), "-aec", "BRAINSEG", "+sd", "127.0.0.1", port, str(exam)]
    while subprocess.run(command, capture_output=True, env=ENVIRONMENT).returncode:
        tries += 1
        time.sleep(0.5)
    shutil.rmtree(exam)
    return tries


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def patients_of(files: list[Path]) -> Counter[str]:
    return Counter(str(pydicom.dcmread(file).PatientID) for file in files)


def run(folder: Path, exams: int, senders: int, kills: int) -> None:
    port, tps_port, out, received = free_port(), free_port(), folder / "node", folder / "received"
    received.mkdir()
    command = [sys.executable, "-m", "brainseg", "serve", "--task", "vs", "--port", port]
    command += ["--out", str(out), "--to", f"TPS@127.0.0.1:{tps_port}", "--quiet", "3"]
    chance, started, memory = random.Random(0), time.monotonic(), dict[int, float]()

    def sent() -> int:
        entries = brainseg.queue_entries(out) if (out / ".queue/lock").exists() else []
        return sum(entry.state.endswith(", sent") for entry in entries)

    def start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    tps = subprocess.Popen(
        [dcmtk("storescp"), "-od", str(received), tps_port],
        env=ENVIRONMENT,
        stderr=subprocess.DEVNULL,
    )
    node = start()
    try:
        with ThreadPoolExecutor(senders) as pool:
            transfers = [pool.submit(send_exam, n, folder, port) for n in range(exams)]
            for _ in range(kills):
                time.sleep(chance.uniform(3, 20))
                node.kill()
                node.wait()
                node = start()
            while (done := sent()) < exams and node.poll() is None:
                memory[done] = resident_mb(node.pid)
                time.sleep(1)
            repeats = sum(each.result() - 1 for each in transfers)
    finally:
        node.kill()
        tps.kill()
    kept, arrived = (patients_of(list(f)) for f in (out.glob("[!.]*/*.dcm"), received.iterdir()))
    print(
        f"{exams} exams, {senders} senders, {kills} kills, {repeats} repeated sends, "
        f"{time.monotonic() - started:.0f} s."
    )
    print(f"Results kept: {kept.total()}; arrived: {arrived.total()}; patients: {len(arrived)}.")
    counts, megabytes = list(memory)[5:], list(memory.values())[5:]
    for part in (slice(None, len(counts) // 4), slice(-len(counts) // 4, None)):
        print(
            f"Memory from result {counts[part][0]} to {counts[part][-1]}: "
            f"at most {max(megabytes[part]):.0f} MB."
        )
    expected = Counter(f"P{number}" for number in range(exams))
    if not kept == arrived == expected or list(out.glob("*/notice.dcm")):
        sys.exit("Not every exam has exactly one draft.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("exams", 200), ("senders", 4), ("kills", 10)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
