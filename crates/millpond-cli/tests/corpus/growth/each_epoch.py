"""Each of a few epochs keeps its predictions."""

import time

import numpy as np

predictions = []
for _ in range(4):
    predictions.append(np.ones(8 << 20))  # blamed
    time.sleep(0.8)
