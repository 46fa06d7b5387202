"""Runs one program on one allocator, and watches its memory from outside."""

import mmap
import re
import select
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from peers import Allocator

Command = Sequence[str | Path]
#: What was compared, millpond's figure, and the most that the target allows.
Check = tuple[str, float, float]
POLL_S = 0.004
IDLE_S = 5.0


@dataclass
class Run:
    seconds: float
    peak_mib: float
    checksum: str
    idle_mib: float = float("nan")


def status_mib(pid: int, name: str = "RssAnon") -> float:
    found = re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def warm_up_memory(mib: int) -> None:
    """A virtual machine may hand free memory back to its host, and then pay 60 times the usual
    price to touch it again. Without this, a run's time depends on what ran before it."""
    with mmap.mmap(-1, mib << 20, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: 2 << 20] = bytes(mib // 2)


class Runner:
    """A program that has finished idles while the next one runs, and is ended between runs."""

    def __init__(self, idle: bool, warmed_mib: int) -> None:
        self.idle = idle
        self.warmed_mib = warmed_mib
        self.idling: list[tuple[subprocess.Popen[str], threading.Timer]] = []

    def run(self, command: Command, allocator: Allocator) -> Run:
        self.reap(wait=False)
        if self.warmed_mib:
            warm_up_memory(self.warmed_mib)
        pipe = subprocess.PIPE
        environment = allocator.environment()
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        assert process.stdout
        peak = 0.0
        while not select.select([process.stdout], [], [], POLL_S)[0]:
            peak = max(peak, status_mib(process.pid))
        report = re.fullmatch(r"loop_s=(\S+) checksum=(\S+)\n", process.stdout.readline())
        if not report:
            raise SystemExit(f"{command} failed on {allocator.name}")
        run = Run(float(report[1]), max(peak, status_mib(process.pid)), report[2])
        if self.idle:
            timer = threading.Timer(
                IDLE_S, lambda: setattr(run, "idle_mib", status_mib(process.pid))
            )
            timer.start()
            self.idling.append((process, timer))
        else:
            process.communicate()
        return run

    def reap(self, wait: bool) -> None:
        # A few at most, or their memory would crowd the machine.
        while self.idling and (wait or len(self.idling) > 2 or not self.idling[0][1].is_alive()):
            process, timer = self.idling.pop(0)
            timer.join()
            process.communicate()


def exit_seconds(command: Command, allocator: Allocator) -> tuple[float, float]:
    """From the first free, and from the last, until the process is gone."""
    run = subprocess.run(command, check=True, capture_output=True, env=allocator.environment())
    gone = time.monotonic()
    first_free, last_free = map(float, run.stdout.split())
    return gone - first_free, gone - last_free


def startup(command: Command) -> tuple[float, float]:
    """Milliseconds until `command`, a `cat`, echoes a byte, and its resident MiB then."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdin and cat.stdout
        cat.stdin.write(b"x")
        cat.stdout.read(1)
        return (time.perf_counter() - started) * 1000, status_mib(cat.pid, "VmRSS")
