"""Times the Python package, as installed from its wheel."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median

import peers
from measure import Check, Command
from peers import PROGRAMS, ROOT

BIN = Path(sys.executable).parent
SUITE = """
import json, pytest
{}
@pytest.mark.parametrize("number", range(2000))
def test(number): assert json.loads(json.dumps([{{"key": str(n)}} for n in range(500)]))
"""


@cache
def install() -> None:
    peers.output(ROOT / "scripts/wheel", "--install")


def pyopencl(case: str, rounds: int) -> Iterator[Check]:
    install()
    runs: dict[str, list[list[float]]] = {"none": [], "MemoryPool": [], "millpond": []}
    for name in [*runs] * rounds:
        output = peers.output(sys.executable, PROGRAMS / "cl_arrays.py", name, case)
        runs[name].append([float(word) for word in output.split()])
    if len({run[2] for some in runs.values() for run in some}) > 1:
        raise SystemExit(f"the results differ between runs: {runs}")
    seconds, peak = ({name: median(run[n] for run in runs[name]) for name in runs} for n in (0, 1))
    print("| allocator | seconds | peak MiB |\n|---|---|---|")
    for name in runs:
        print(f"| {name} | {seconds[name]:.2f} | {peak[name]:.0f} |")
    if case in ("large", "medium", "small"):
        yield "time over MemoryPool's", seconds["millpond"] / seconds["MemoryPool"], 1
    else:
        yield "time over the faster one's", seconds.pop("millpond") / min(seconds.values()), 1
        yield "peak over MemoryPool's", peak["millpond"] / peak["MemoryPool"], 0.25
        yield "peak over no pool's", peak["millpond"] / peak["none"], 1.25


def calls(rounds: int) -> Iterator[Check]:
    install()
    timing = "import millpond, timeit; print(timeit.timeit(lambda: millpond.step({})))"
    launchers: list[Command] = [[], [BIN / "millpond", "why", "--quiet"]]
    for launcher in launchers:
        for label in "", "'train'":
            command = [*launcher, sys.executable, "-c", timing.format(label)]
            each = median(float(peers.output(*command)) for _ in range(rounds))
            yield f"microseconds for step({label}){' under why' * bool(launcher)}", each, 1


def pytest(rounds: int) -> Iterator[Check]:
    install()
    marker = "@pytest.mark.millpond(max_peak='1G')"
    ways = {"plain": ("", []), "listed": ("", ["--millpond"]), "marked": (marker, ["--millpond"])}
    times: dict[str, list[float]] = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as folder:
        for name, (mark, options) in [*ways.items()] * rounds:
            (file := Path(folder, f"test_{name}.py")).write_text(SUITE.format(mark))
            started = time.perf_counter()
            peers.output(BIN / "pytest", "--quiet", *options, file)
            times[name].append(time.perf_counter() - started)
    seconds = {name: round(median(some), 2) for name, some in times.items()}
    print(seconds)
    yield "ms that the lists add to a test", (seconds["listed"] - seconds["plain"]) / 2, 1


CASES: dict[str, Callable[[int], Iterator[Check]]] = {
    **{
        f"pyopencl-{case}": partial(pyopencl, case)
        for case in ("random", "growing", "phases", "large", "medium", "small")
    },
    "python-calls": calls,
    "pytest": pytest,
}
