"""The KV cache and the attention beside candle's own. `bench/kv` runs one contender at a time."""

from collections.abc import Callable, Iterator
from statistics import median

import peers
from measure import Check, Command
from peers import RELEASE

Figures = dict[str, float]
#: Heads, KV heads and head size.
SMOL_LM, LLAMA_8B, MASKED = "9,3,64", "32,8,128", "12,12,128"
PRELOADED = "+allocator"


def run(case: str, contender: str, sizes: str) -> Figures:
    name, dtype = contender.removesuffix(PRELOADED).split()
    launcher: Command = [RELEASE / "millpond", "run", "--"] if contender.endswith(PRELOADED) else []
    said = peers.output(*launcher, RELEASE / "kv", case, name, dtype, sizes)
    return {key: float(value) for key, value in (pair.split("=") for pair in said.split())}


def compare(case: str, sizes: str, contenders: list[str], rounds: int) -> dict[str, Figures]:
    turns = [[run(case, contender, sizes) for contender in contenders] for _ in range(rounds)]
    results = {
        contender: {key: median(figures[key] for figures in runs) for key in runs[0]}
        for contender, runs in zip(contenders, zip(*turns, strict=True), strict=True)
    }
    sums = [figures.pop("checksum", 1) for figures in results.values()]
    if max(sums) > min(sums) * (1 if case == "model" else 1.01):
        raise SystemExit(f"the results differ: {sums}")
    keys = list(results[contenders[0]])
    print(f"\n| {case} {sizes} | {' | '.join(keys)} |\n{'|---' * (len(keys) + 1)}|")
    for contender, figures in results.items():
        print(f"| {contender} | {' | '.join(f'{figures[key]:.4g}' for key in keys)} |", flush=True)
    return results


def ratio(results: dict[str, Figures], ours: str, theirs: str) -> float:
    return results[ours]["ms"] / results[theirs]["ms"]


def decode(rounds: int) -> Iterator[Check]:
    ours = [f"millpond {dtype}" for dtype in ("f32", "f16", "bf16")]
    theirs = ["concatenate f32", "candle-nn f32", "flash f32"]
    for sizes in (f"{SMOL_LM},4096", f"{SMOL_LM},64", f"{SMOL_LM},32768", f"{LLAMA_8B},2048"):
        results = compare("decode", sizes, ours + theirs, rounds)
        for peer in theirs:
            most = 0.1 if (peer, sizes) == (theirs[0], f"{SMOL_LM},4096") else 1
            yield f"{sizes}: time over {peer}", ratio(results, ours[0], peer), most


def model(rounds: int) -> Iterator[Check]:
    ours, theirs = f"millpond f32 {PRELOADED}", "candle f32"
    contenders = [ours, "millpond f32", f"{theirs} {PRELOADED}", theirs]
    for tokens, most in ((4096, 0.5), (64, 1)):
        results = compare("model", f"{SMOL_LM},{tokens}", contenders, rounds)
        yield f"{tokens} tokens: time over candle's Llama", ratio(results, ours, theirs), most


def prefill(rounds: int) -> Iterator[Check]:
    long = [(mask, f"{MASKED},8192") for mask in ("causal", "additive", "dense")]
    for mask, sizes in [*long, ("causal", f"{SMOL_LM},100"), ("causal", f"{LLAMA_8B},1000")]:
        contenders = ["millpond f32", "millpond bf16", "unfused f32", "flash f32"]
        # In bf16 it takes minutes at 8,192 tokens.
        contenders += ["flash bf16"] * ((mask, sizes) not in long)
        results = compare(mask, sizes, contenders, rounds)
        for ours in contenders[:2]:
            case = f"{mask} {sizes}, {ours}"
            yield f"{case}: scratch MiB", results[ours]["scratch_mib"], 256
            yield f"{case}: time over unfused", ratio(results, ours, "unfused f32"), 0.5
            yield (
                f"{case}: time over flash",
                max(ratio(results, ours, n) for n in contenders[3:]),
                1,
            )


def memory(rounds: int) -> Iterator[Check]:
    contenders = ["millpond f32", f"millpond f32 {PRELOADED}", f"millpond bf16 {PRELOADED}"]
    results = {
        n: compare("memory", f"{SMOL_LM},{n}", contenders, rounds) for n in (64, 4096, 32768)
    }
    for name in contenders:
        for tokens, figures in ((tokens, some[name]) for tokens, some in results.items()):
            most = figures["needed_mib"] * 1.05 + 2
            yield f"{name}, {tokens} tokens: resident MiB", figures["resident_mib"], most
        short, prompt, long = (some[name] for some in results.values())
        yield f"{name}: 16 forks over one", prompt["forked_mib"] / prompt["resident_mib"], 1.2
        yield f"{name}: append at 32768 over 64", long["append_us"] / short["append_us"], 1.25


CASES: dict[str, Callable[[int], Iterator[Check]]] = {
    f"kv-{case.__name__}": case for case in (decode, model, prefill, memory)
}
