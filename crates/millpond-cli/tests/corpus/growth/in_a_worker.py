"""The leak is in a spawned worker, behind a model that was loaded first."""

import multiprocessing
import time


def work():
    weights, results = bytearray(b"w" * (60 << 20)), []
    for step in range(300):
        results.append(weights[step : step + 20_000])  # blamed
        time.sleep(0.01)


if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
