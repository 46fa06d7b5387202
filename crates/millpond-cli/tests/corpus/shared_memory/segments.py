"""Segments that stay open."""

import time
from multiprocessing.shared_memory import SharedMemory

segments = []
for _ in range(40):
    segment = SharedMemory(create=True, size=1 << 20)  # blamed
    segment.unlink()
    segment.buf[:] = b"x" * (1 << 20)
    segments.append(segment)
    time.sleep(0.05)
