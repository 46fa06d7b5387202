"""A scan of a mapped file."""

import mmap
import time

with open("data", "w+b") as file:
    file.truncate(200 << 20)
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)  # blamed
for start in range(0, len(data), 1 << 20):
    data.find(b"needle", start, start + (1 << 20))
    time.sleep(0.01)
