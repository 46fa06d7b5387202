"""Recorded warnings survive between large arrays."""

import time
import warnings

import numpy as np

# Freeing one large array raises the size from which glibc maps blocks on their own.
np.ones(2 << 20)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    fields = []
    for step in range(200):
        fields.append(np.ones(150_000))
        warnings.warn(f"step {step} is unstable" + " " * 3000, stacklevel=1)  # blamed
    del fields
    time.sleep(2)
