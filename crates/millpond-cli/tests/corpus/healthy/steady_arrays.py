"""A solver whose temporaries come and go."""

import time

import numpy as np

field, end = np.ones(8000), time.monotonic() + 3
while time.monotonic() < end:
    field = 0.5 * (np.roll(field, 1) + np.roll(field, -1))
