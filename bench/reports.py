"""Times the page of a long run and the report of many, and sees that `check` keeps its answer."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import peers
from measure import Check, Command
from peers import RELEASE, ROOT
from playwright.sync_api import sync_playwright

MILLPOND = RELEASE / "millpond"
CORPUS = ROOT / "crates/millpond-cli/tests/corpus"
REPEATS = 20


def seconds_to_make(recording: Path) -> float:
    started = time.perf_counter()
    peers.output(MILLPOND, "report", recording, "--html", "-")
    return time.perf_counter() - started


def seconds_to_use(file: Path) -> float:
    """Until its table has been sorted by a click."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
        started = time.perf_counter()
        page.goto(file.as_uri())
        page.get_by_role("button", name="Allocated", exact=True).click()
        return time.perf_counter() - started


def page(rounds: int) -> Iterator[Check]:
    peers.output("cargo", "build", "--release", "--locked", "--example=made_up")
    made_up, results = RELEASE / "examples/made_up", []
    print("| minutes | stacks | seconds to make | page MiB | seconds to use |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        recording, file = Path(folder, "run.millpond"), Path(folder, "run.html")
        for run in (("1", "500"), ("60", "50000"), ("600", "500000")):
            made = median(float(peers.output(made_up, file, *run)) for _ in range(rounds))
            used = median(seconds_to_use(file) for _ in range(rounds))
            size = file.stat().st_size / 2**20
            print(f"| {' | '.join(run)} | {made:.2f} | {size:.1f} | {used:.2f} |", flush=True)
            results.append({"seconds to make": made, "MiB": size, "seconds to use": used})
        peers.output(made_up, recording, "60", "50000")
        yield (
            "seconds for the command",
            median(seconds_to_make(recording) for _ in range(rounds)),
            2,
        )
    for (what, hour), most in zip(results[1].items(), (2, 10, 2), strict=True):
        yield what, hour, most
        yield f"{what}, at ten times the size", results[2][what], 10 * hour


def merge(rounds: int) -> Iterator[Check]:
    """Each rank's recording is that of a PyTorch program, most of whose stacks are its imports'."""
    with tempfile.TemporaryDirectory() as folder:
        recording, program = Path(folder, "rank.millpond"), CORPUS / "growth/running_mean.py"
        peers.output(MILLPOND, "why", "-o", recording, "--", sys.executable, program)
        times = []
        for _ in range(rounds):
            started = time.perf_counter()
            peers.output(MILLPOND, "report", *[recording] * 256)
            times.append(time.perf_counter() - started)
    yield "seconds for 256 recordings", median(times), 10


def check(_: int) -> Iterator[Check]:
    programs: dict[str, tuple[Command, int]] = {
        name: ([sys.executable, CORPUS / f"{name}.py"], status)
        for name, status in (
            ("healthy/steady_arrays", 0),
            ("healthy/training", 0),
            ("growth/drip_beside_churn", 1),
        )
    }
    for name, (command, status) in programs.items():
        with tempfile.TemporaryDirectory() as folder:
            runs = (
                subprocess.run([MILLPOND, "check", "--", *command], cwd=folder, capture_output=True)
                for _ in range(REPEATS)
            )
            statuses = Counter(run.returncode for run in runs)
        print(f"{name}: {dict(statuses)}")
        yield f"{name}: wrong answers in {REPEATS}", REPEATS - statuses[status], 0


CASES: dict[str, Callable[[int], Iterator[Check]]] = {
    case.__name__: case for case in (page, merge, check)
}
