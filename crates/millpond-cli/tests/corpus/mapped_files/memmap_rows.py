"""Batches are read at random from a data set on disk."""

import time

import numpy as np

with open("rows", "wb") as file:
    file.truncate(30_000 * 4096)
rows = np.memmap("rows", np.float32, "r", shape=(30_000, 1024))  # blamed
random = np.random.default_rng(0)
for _ in range(200):
    rows[random.integers(30_000, size=64)].sum()
    time.sleep(0.01)
