"""Runs every program on every allocator in turn, and judges millpond against its targets."""

import argparse
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

import kv_cache
import measure
import package
import peers
import reports
import tracers
import width
from measure import Check, Command, Run
from peers import FLOOR, OURS, PROGRAMS, RELEASE, Allocator, c_program

Results = dict[str, Run]
LINKED = "millpond, linked"


def rivals(results: Results) -> list[Run]:
    return [run for name, run in results.items() if name not in (OURS, LINKED)]


def program_targets(results: Results) -> Iterator[Check]:
    ours, floor = results[OURS], results[FLOOR]
    fastest = min(run.seconds for run in rivals(results))
    fast = [run for run in rivals(results) if run.seconds <= 1.1 * fastest]
    allowed = max(16, min(run.peak_mib - floor.peak_mib for run in fast) / 2)
    yield "time over the fastest peer's", ours.seconds / fastest, 1
    yield "peak MiB above the floor", ours.peak_mib - floor.peak_mib, allowed
    yield "idle MiB above the floor", ours.idle_mib - floor.idle_mib, 32


def replacement_targets(results: Results) -> Iterator[Check]:
    ours = results[OURS]
    for peer in ("mimalloc", "tcmalloc"):
        yield f"time over {peer}'s", ours.seconds / results[peer].seconds, 0.5
    yield "resident over live peak", ours.peak_mib * 2**20 / int(ours.checksum), 1.03


def small_targets(results: Results) -> Iterator[Check]:
    yield "time over mimalloc's", results[OURS].seconds / results["mimalloc"].seconds, 1.05


def sparse_targets(results: Results) -> Iterator[Check]:
    yield "peak MiB", results[OURS].peak_mib, 100


@dataclass
class Case:
    command: Command
    targets: Callable[[Results], Iterator[Check]] = program_targets
    #: The same program with `millpond::Allocator` linked in.
    linked: Command | None = None
    #: Memory to warm up first. It would be cold again by the end of Python's imports.
    warmed_mib: int = 0


def cases() -> dict[str, Case]:
    python = ["timestep", "attention", "arrays", "vision", "training"]
    return {
        **{name: Case([sys.executable, PROGRAMS / f"{name}.py"]) for name in python},
        **{
            f"candle-{name}": Case(
                [RELEASE / "candle-malloc", name],
                linked=[RELEASE / "candle-linked", name],
                warmed_mib=mib,
            )
            for name, mib in (("attention", 1024), ("decoder", 256))
        },
        "pipeline": Case([c_program("pipeline")], warmed_mib=768),
        "buffers": Case([c_program("buffers")], warmed_mib=256),
        "replace": Case([c_program("replace")], replacement_targets, warmed_mib=2048),
        **{f"small-{n}": Case([c_program("small"), str(n)], small_targets) for n in (1, 2, 32)},
        **{
            f"sparse-{call}": Case([c_program("sparse"), call], sparse_targets)
            for call in ("malloc", "calloc")
        },
    }


def in_turns(allocators: list[Allocator], rounds: int) -> Iterator[Allocator]:
    order = random.Random(0)
    for _ in range(rounds):
        yield from order.sample(allocators, len(allocators))


def run_case(case: Case, allocators: list[Allocator], rounds: int) -> Results:
    runner = measure.Runner(case.targets is program_targets, case.warmed_mib)
    allocators = allocators + [Allocator(LINKED)] * bool(case.linked)
    runs: dict[str, list[Run]] = {allocator.name: [] for allocator in allocators}
    for allocator in in_turns(allocators, rounds):
        command = case.linked if case.linked and allocator.name == LINKED else case.command
        runs[allocator.name].append(runner.run(command, allocator))
    runner.reap(wait=True)

    checksums = {run.checksum for some in runs.values() for run in some}
    if len(checksums) > 1:
        raise SystemExit(f"the results differ between runs: {checksums}")
    results = {}
    print("| allocator | seconds | range | peak MiB | idle MiB |\n|---|---|---|---|---|")
    for name, some in runs.items():
        times = [run.seconds for run in some]
        peak, idle = median(run.peak_mib for run in some), median(run.idle_mib for run in some)
        results[name] = Run(median(times), peak, some[0].checksum, idle)
        spread = f"{min(times):.2f}-{max(times):.2f}"
        later = f"{idle:.0f}" if runner.idle else "-"
        print(f"| {name} | {median(times):.3f} | {spread} | {peak:.0f} | {later} |")
    return results


def run_exit(allocators: list[Allocator], rounds: int) -> Iterator[Check]:
    runs: dict[str, list[tuple[float, float]]] = {allocator.name: [] for allocator in allocators}
    for allocator in in_turns(allocators, rounds):
        runs[allocator.name].append(measure.exit_seconds([c_program("exit")], allocator))
    print("| allocator | ms from the first free | ms from the last |\n|---|---|---|")
    totals = {}
    for name, some in runs.items():
        totals[name], rest = (median(column) * 1000 for column in zip(*some, strict=True))
        print(f"| {name} | {totals[name]:.1f} | {rest:.1f} |")
    # An allocator that unmaps in `free` has done its exit's work early.
    if (ours := totals.pop(OURS, None)) and totals:
        yield "freeing and exit over the fastest peer's", ours / min(totals.values()), 1


def run_startup(_: list[Allocator], rounds: int) -> Iterator[Check]:
    launcher: Command = [RELEASE / "millpond", "run", "--"]
    pairs = [
        (measure.startup(["cat"]), measure.startup([*launcher, "cat"])) for _ in range(50 * rounds)
    ]
    yield "added ms", median(ours[0] - plain[0] for plain, ours in pairs), 3
    yield "added MiB", median(ours[1] - plain[1] for plain, ours in pairs), 4


POOL_CASES = ["opencl", "wgpu", "cubecl", "transfers", "steps", "exit"]


def run_pool(case: str, rounds: int) -> Iterator[Check]:
    for line in peers.output(RELEASE / "pool", case, str(rounds)).splitlines():
        match line.split("\t"):
            case ["target", what, figure, most]:
                yield what, float(figure), float(most)
            case _:
                print(line)


def main() -> int:
    special: dict[str, Callable[[list[Allocator], int], Iterator[Check]]]
    ordinary, special = cases(), {"exit": run_exit, "startup": run_startup}
    special |= {family: partial(width.on_allocators, family) for family in width.FAMILIES}
    separate = kv_cache.CASES | reports.CASES | package.CASES
    separate |= {"why-footprint": tracers.footprint, "why-everyday": width.under_tracers}
    traced = {f"why-{program}": program for program in tracers.PROGRAM_TARGETS}
    known = [*ordinary, *special, *traced, *separate]
    known += [f"pool-{case}" for case in POOL_CASES]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", help="run only this peer, and judge nothing")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    allocators = [each for each in peers.allocators() if each.name in (options.only or [each.name])]

    missed = 0
    for name in options.cases or known:
        print(f"\n## {name}\n", flush=True)
        if name in ordinary:
            medians = run_case(ordinary[name], allocators, options.rounds)
            checks = iter(()) if options.only else ordinary[name].targets(medians)
        elif name in traced:
            checks = tracers.compare(traced[name], options.rounds, options.only)
        elif name.startswith("pool-"):
            checks = run_pool(name.removeprefix("pool-"), options.rounds)
        elif name in separate:
            checks = separate[name](options.rounds)
        else:
            checks = special[name](allocators, options.rounds)
        results = list(checks)
        for what, figure, most in () if options.only else results:
            missed += not figure <= most
            verdict = "met" if figure <= most else "MISSED"
            print(f"- {what}: {figure:.3f}, at most {most:.2f}: {verdict}")
        sys.stdout.flush()
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
