"""everyday.py NAME: a short job of a kind that the others lack. Without a name it lists them."""

import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import report

JOBS: dict[str, Callable[[], float]] = {}


def job(function: Callable[[], float]) -> Callable[[], float]:
    JOBS[function.__name__] = function
    return function


@job
def records() -> float:
    rows = [{"id": n, "text": "word " * (n % 400)} for n in range(60_000)]
    return sum(len(pickle.loads(pickle.dumps(json.loads(json.dumps(rows))))) for _ in range(3))


@job
def sql() -> float:
    import sqlite3

    base = sqlite3.connect(":memory:")
    base.execute("create table t (key, value)")
    rows = ((n * 7919 % 100_003, "x" * (n % 300)) for n in range(400_000))
    base.executemany("insert into t values (?, ?)", rows)
    base.execute("create index keys on t (key)")
    return len(base.execute("select key, group_concat(value) from t group by key").fetchall())


@job
def spectra() -> float:
    import numpy as np

    report.start()
    signal = np.random.default_rng(0).random(1 << 20)
    lengths = [3 * 5 ** (n % 3) << 8 + n % 6 for n in range(400)]
    return float(sum(np.sort(abs(np.fft.rfft(signal[:length])))[-2] for length in lengths))


@job
def histograms() -> float:
    import numpy as np

    report.start()
    keys = np.random.default_rng(0).integers(0, 2_000_000, (1000, 5000))
    return float(sum(np.bincount(row, minlength=2_000_000)[::997].sum() for row in keys))


@job
def recurrent() -> float:
    import torch

    torch.manual_seed(0)
    model = torch.nn.GRU(64, 128, 2)
    optimiser = torch.optim.Adam(model.parameters())
    report.start()
    for step in range(25):
        optimiser.zero_grad()
        (loss := model(torch.randn(30 + step * 37 % 90, 32, 64))[0].square().mean()).backward()
        optimiser.step()
    return round(float(loss.item()), 3)


@job
def loader() -> float:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    torch.manual_seed(0)
    pictures, model = torch.rand(128, 3, 128, 128), torch.nn.Conv2d(3, 32, 3)
    batches = DataLoader(TensorDataset(pictures), 32, num_workers=1)
    report.start()
    return round(sum(model(batch).relu().mean().item() for _ in range(8) for [batch] in batches), 2)


@job
def compiler() -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "main.cpp")
        source.write_text('#include <regex>\nint main() { return std::regex("a+").mark_count(); }')
        return len(subprocess.check_output(["c++", "-S", "-o", "-", source]))


@job
def script() -> float:
    return len(subprocess.check_output("for n in $(seq 500); do expr $n + 1; done", shell=True))


if len(sys.argv) > 1:
    report.finish(JOBS[sys.argv[1]]())
else:
    print(*JOBS)
