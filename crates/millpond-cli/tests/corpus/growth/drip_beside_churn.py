"""100 bytes are kept on each of 1,000 steps a second, among gigabytes that come and go."""

import time

import numpy as np

kept, start = [], time.monotonic()
for step in range(8000):
    scratch = np.ones(20_000 + step % 7 * 9000)
    words = [str(number) * 20 for number in range(100, 300)]
    kept.append(bytes(67))  # blamed
    time.sleep(max(0, start + step / 1000 - time.monotonic()))
