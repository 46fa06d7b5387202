"""A full cache replaces its entries so fast that its samples keep changing."""

import collections
import itertools
import time

cache, end = collections.OrderedDict(), time.monotonic() + 3
for key in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
    cache[key] = bytes(40) + b"x"
    if len(cache) > 50_000:
        cache.popitem(last=False)
