"""pyopencl array arithmetic on one allocator. It prints seconds, peak MiB and a checksum."""

import sys
import time
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools

import millpond.opencl

allocator_name, case = sys.argv[1:]
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
allocator: object = None
if allocator_name == "MemoryPool":
    allocator = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
elif allocator_name == "millpond":
    allocator = millpond.opencl.Pool(queue)
random = np.random.default_rng(0)
lengths, steps = {
    "random": (random.integers(20_000, 4_000_000, 100), 1),
    "growing": (np.geomspace(20_000, 4_000_000, 200).astype(int), 1),
    "phases": (random.integers(20_000, 4_000_000, 30), 4),
    "large": ([2_000_000], 60),
    "medium": ([100_000], 1000),
    "small": ([256], 10_000),
}[case]


def solve(length: int, steps: int) -> float:
    u = cl_array.zeros(queue, length, np.float32, allocator=allocator) + 1
    for _ in range(steps):
        slope = u * u * -0.1
        middle = u + slope * 0.005
        u = u + (slope + middle * middle * -0.1) * 0.005
        queue.finish()
    return float(u[-1:].get()[0])


def mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


# PoCL compiles each kernel again for large and for small arrays.
for length in (256, 200_000):
    solve(length, 1)
Path("/proc/self/clear_refs").write_text("5")
before, started = mib("VmRSS"), time.perf_counter()
checksum = sum(solve(int(length), steps) for length in lengths)
print(time.perf_counter() - started, mib("VmHWM") - before, checksum)
