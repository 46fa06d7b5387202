"""Runs programs under `millpond why` and under its peers, in turns."""

import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from measure import Check, Command, status_mib
from peers import PROGRAMS, RELEASE, Allocator

#: The most time that sampling may take, over the plain run's. The last has no target.
PROGRAM_TARGETS = {"timestep": 1.03, "attention": 1.03, "arrays": 1.03, "vision": 1.03}
PROGRAM_TARGETS |= {"steps": 1.10, "objects": float("inf")}
MEMRAY = ["-m", "memray", "run", "--quiet", "--output", "recording"]
WHY: Command = [RELEASE / "millpond", "why", "-o", "recording"]
LAUNCHERS: dict[str, Command] = {
    "plain": [sys.executable],
    "why": [*WHY, "--", sys.executable],
    "why --exact": [*WHY, "--exact", "--", sys.executable],
    "memray": [sys.executable, *MEMRAY],
    "memray --native": [sys.executable, *MEMRAY, "--native"],
    "heaptrack": ["heaptrack", "-o", "recording", sys.executable],
}


@dataclass
class Traced:
    loop_seconds: float
    #: From the end of the loop until the launcher has exited.
    ending_seconds: float
    whole_seconds: float
    recording_mib: float
    checksum: str


def trace(launcher: Command, program: Path, *arguments: str) -> Traced:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with subprocess.Popen(
            [*launcher, program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            cwd=folder,
            env=Allocator("glibc").environment(),
        ) as process:
            assert process.stdout
            found = (re.match(r"loop_s=(\S+) checksum=(\S+)", line) for line in process.stdout)
            report = next(filter(None, found), None)
            reported = time.perf_counter()
            process.stdout.read()
        ended = time.perf_counter()
        if not report or process.returncode:
            raise SystemExit(f"{program.name} failed under {launcher}")
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 2**20
        return Traced(float(report[1]), ended - reported, ended - started, size, report[2])


def compare(program: str, rounds: int, only: list[str] | None) -> Iterator[Check]:
    names = [name for name in LAUNCHERS if name in ["plain", *(only or LAUNCHERS)]]
    runs: dict[str, list[Traced]] = {name: [] for name in names}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(names, len(names)):
            runs[name].append(trace(LAUNCHERS[name], PROGRAMS / f"{program}.py"))
    if len({run.checksum for some in runs.values() for run in some}) > 1:
        raise SystemExit("the results differ between runs")

    def middle(name: str, figure: str) -> float:
        return float(median(getattr(run, figure) for run in runs[name]))

    def ratio(name: str, figure: str = "loop_seconds") -> float:
        return middle(name, figure) / middle("plain", figure)

    print("| tracer | loop, seconds | range | over plain | whole run over plain | file MiB |")
    print("|---|---|---|---|---|---|")
    for name, some in runs.items():
        times = [run.loop_seconds for run in some]
        spread = f"{min(times):.2f}-{max(times):.2f}"
        print(
            f"| {name} | {median(times):.2f} | {spread} | {ratio(name):.3f}"
            f" | {ratio(name, 'whole_seconds'):.3f} | {middle(name, 'recording_mib'):.1f} |"
        )
    if only:
        return
    yield "time over the plain run's", ratio("why"), PROGRAM_TARGETS[program]
    if program == "steps":
        added = (ratio("why --exact") - 1) / (ratio("heaptrack") - 1)
        yield "time that --exact adds, over heaptrack's", added, 0.5
    ending = middle("why", "ending_seconds") - middle("plain", "ending_seconds")
    yield "seconds that the verdict adds to the exit", ending, 2


def footprint(rounds: int) -> Iterator[Check]:
    """What the tracer adds to a process that has imported PyTorch and holds a million objects."""
    script = "import os, torch; kept = list(map(str, range(10**6))); print(os.getpid()); input()"

    def resident(launcher: Command) -> tuple[float, float]:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with tempfile.TemporaryDirectory() as folder:
            command = [*launcher, "-uc", script]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, cwd=folder)
            assert process.stdout
            pid = int(process.stdout.readline())
            mib = status_mib(pid) + status_mib(pid, "RssShmem"), status_mib(pid, "RssFile")
            process.communicate(b"\n")
            return mib

    pairs = [(resident(LAUNCHERS["why"]), resident(LAUNCHERS["plain"])) for _ in range(rounds)]
    own, files = (median(ours[part] - plain[part] for ours, plain in pairs) for part in (0, 1))
    print(f"Unwind tables that the process now maps from the page cache: {files:.0f} MiB")
    yield "MiB added to the process", own, 20
