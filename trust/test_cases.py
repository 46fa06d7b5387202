"""The examples of docs/cases.md, before and after, and what `why` makes of each."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
CASES = ROOT / "examples/cases"
TARGET = Path(sys.prefix).parent


def diagnose(scene, *command, **variables):
    """The first finding's cause, line and advice, and the peak."""
    print(scene.run("millpond", "why", "-o", "run.millpond", *command, **variables).stderr)
    verdict = scene.verdict()
    if verdict["healthy"]:
        return None, "", "", verdict["peak"]["resident"]
    first = verdict["findings"][0]
    frame = first["stack"][0]
    line = Path(ROOT, frame["file"]).read_text().splitlines()[frame["line"] - 1]
    return first["cause"], line, first["advice"], verdict["peak"]["resident"]


def test_fragmentation(scene):
    program = ["python", ROOT / "bench/programs/timestep.py"]
    cause, _, advice, before = diagnose(scene, *program, POCL_DEVICES="basic")
    assert cause == "allocator" and "`millpond run` would help" in advice
    assert diagnose(scene, "millpond", "run", *program, POCL_DEVICES="basic")[-1] < before / 2


def test_runaway_temporaries(scene):
    cause, line, advice, before = diagnose(scene, "python", CASES / "temporaries.py")
    assert cause == "peak" and "exp(" in line and "millpond's pool" in advice
    cause, _, _, after = diagnose(scene, "python", CASES / "temporaries.py", "--pool")
    assert cause is None and after < before / 3


def test_a_drip_for_each_token(scene):
    scene.run("python", CASES / "small_model.py", "model.gguf")
    scene.run("cc", "-g", "-shared", "-fPIC", CASES / "drip.c", "-o", "drip.so")
    llama = [TARGET / "llama.cpp/bin/llama-completion", "-m", "model.gguf", "-p", "hello"]
    llama += "-n 4000 -c 4096 -t 1 --ignore-eos -no-cnv --log-verbosity 1".split()
    print(scene.run("millpond", "check", *llama).stderr)
    said = scene.run("millpond", "check", *llama, status=1, LD_PRELOAD="./drip.so").stderr
    print(said)
    assert "most at drip.c:17 in llama_decode" in said


def test_a_kv_cache_that_keeps_its_history(scene):
    cargo = ["cargo", "build", "--locked", "--manifest-path", ROOT / "Cargo.toml", "--profile=test"]
    scene.run(*cargo, "--package=millpond-candle", "--example=kv_peak", timeout=1800)
    cause, line, _, before = diagnose(scene, TARGET / "debug/examples/kv_peak")
    assert cause == "growth" and "Tensor::cat" in line
    _, line, _, after = diagnose(scene, TARGET / "debug/examples/kv_peak", "--millpond")
    assert "cache.append" in line and after < before / 50


def test_mlxs_buffer_cache(scene):
    cause, _, advice, before = diagnose(scene, "python", CASES / "mlx_cache.py")
    assert cause == "growth" and "mx.set_cache_limit" in advice
    cause, _, _, after = diagnose(scene, "python", CASES / "mlx_cache.py", "--limit")
    assert cause != "growth" and after < before / 10
