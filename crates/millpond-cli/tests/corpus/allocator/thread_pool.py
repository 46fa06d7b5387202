"""Arrays are made and dropped on a thread pool, and each job leaves a small result."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def job(number):
    return np.ones(12_000), np.full(200, number)  # blamed


with ThreadPoolExecutor(4) as pool:
    results = list(pool.map(job, range(3000)))
    labels = [label for _, label in results]
    del results
    time.sleep(2)
