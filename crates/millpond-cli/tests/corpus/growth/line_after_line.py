"""Each line grows only for a while, and then the next takes over."""

import time

kept = []
for make in (
    lambda: b"a" * 100_000,
    lambda: b"b" * 100_000,
    lambda: b"c" * 100_000,
    lambda: b"d" * 130_000,  # blamed
    lambda: b"e" * 100_000,
    lambda: b"f" * 100_000,
    lambda: b"g" * 100_000,
    lambda: b"h" * 100_000,
    lambda: b"i" * 100_000,
):
    for _ in range(80):
        kept.append(make())
        time.sleep(0.005)
