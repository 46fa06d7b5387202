"""Forked workers only read a long list, but that writes its reference counts."""

import multiprocessing
import time

names = [f"picture-{number:030}.jpg" for number in range(600_000)]  # blamed


def epoch():
    for _ in range(4):
        sum(map(len, names))
        time.sleep(0.4)


workers = [multiprocessing.get_context("fork").Process(target=epoch) for _ in range(3)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
