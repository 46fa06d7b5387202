"""All distances are computed at once, to find each point's nearest."""

import time

import numpy as np

points = np.random.default_rng(0).random((3000, 4))
time.sleep(1)
differences = points[:, None] - points[None]  # blamed
nearest = np.einsum("ijk,ijk->ij", differences, differences).argmin(1)
del differences
time.sleep(1)
