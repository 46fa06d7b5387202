"""A table that is copied for each new row."""

import numpy as np

table = np.zeros((0, 1000))
for _ in range(1500):
    table = np.vstack([table, np.ones(1000)])  # blamed
