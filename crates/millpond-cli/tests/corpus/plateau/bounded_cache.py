"""A cache that fills, and then evicts."""

import functools
import time


@functools.lru_cache(maxsize=1200)
def render(page):
    return b"%d" % page * 12_000  # blamed


for page in range(1000, 4000):
    render(page)
    time.sleep(0.001)
