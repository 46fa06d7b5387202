"""Many short programs, a row for each: on every allocator, and under the tracers."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import median

import measure
import tracers
from measure import Check, Command, Run
from peers import FLOOR, OURS, PROGRAMS, Allocator, c_program, output

FAMILIES = ["patterns", "everyday"]
EVERYDAY = PROGRAMS / "everyday.py"


def commands(family: str) -> dict[str, Command]:
    program: Command = [sys.executable, EVERYDAY] if family == "everyday" else [c_program(family)]
    return {name: [*program, name] for name in output(*program).split()}


def row(ways: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, Run]:
    runs: dict[str, list[Run]] = {name: [] for name in ways}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(ways), len(ways)):
            runs[name].append(ways[name]())
    if len({run.checksum for some in runs.values() for run in some}) > 1:
        raise SystemExit(f"the results differ between runs: {runs}")
    return {
        name: Run(median(run.seconds for run in some), median(run.peak_mib for run in some), "")
        for name, some in runs.items()
    }


def on_allocators(family: str, allocators: list[Allocator], rounds: int) -> Iterator[Check]:
    runner = measure.Runner(idle=False, warmed_mib=1024 if family == "patterns" else 0)
    allocators = [each for each in allocators if each.name not in (FLOOR, "jemalloc tuned")]
    print("| seconds / peak MiB |", *(f"{each.name} |" for each in allocators))
    for name, command in commands(family).items():
        runs = row({each.name: partial(runner.run, command, each) for each in allocators}, rounds)
        cells = (f"{run.seconds:.2f} / {run.peak_mib:.0f} |" for run in runs.values())
        print(f"| {name} |", *cells, flush=True)
        if (ours := runs.pop(OURS, None)) and runs:
            fastest = min(run.seconds for run in runs.values())
            yield f"{name}, time over the fastest peer's", ours.seconds / fastest, 1


def under_tracers(rounds: int) -> Iterator[Check]:
    def run(launcher: str, job: str) -> Run:
        traced = tracers.trace(tracers.LAUNCHERS[launcher], EVERYDAY, job)
        return Run(traced.loop_seconds, 0, traced.checksum)

    print("| seconds |", *(f"{launcher} |" for launcher in tracers.LAUNCHERS))
    # The peers do not follow child processes.
    for job in sorted(commands("everyday").keys() - {"compiler", "loader", "script"}):
        runs = row(
            {launcher: partial(run, launcher, job) for launcher in tracers.LAUNCHERS}, rounds
        )
        print(f"| {job} |", *(f"{each.seconds:.2f} |" for each in runs.values()), flush=True)
        fastest = min(runs[peer].seconds for peer in ("memray", "memray --native", "heaptrack"))
        yield f"{job}, time over the fastest peer's", runs["why"].seconds / fastest, 1
