"""A model that takes most of the run to load."""

import time

import numpy as np

layers = []
for _ in range(60):
    layers.append(np.ones((600, 600)))  # blamed
    time.sleep(0.04)
for _ in range(100):
    layers[0][0] @ layers[1]
    time.sleep(0.01)
