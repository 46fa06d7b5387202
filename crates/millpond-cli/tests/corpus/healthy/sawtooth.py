"""Batches are collected and flushed. The run ends just before a flush."""

import time

batch = []
for step in range(2990):
    batch.append(bytes(2000) + b"%d" % step * 4000)
    if len(batch) == 1000:
        batch.clear()
    time.sleep(0.001)
