"""Unfused layers on OpenCL, whose buffers are let go only at a flush. Add `--pool` to cure it."""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.clmath as cl_math

import millpond.opencl

TOKENS, LAYERS = 3072, 6
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
until_flush: list[cl.Buffer] = []


def allocate_until_flush(size: int) -> cl.Buffer:
    until_flush.append(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size))
    return until_flush[-1]


allocator = millpond.opencl.Pool(queue) if "--pool" in sys.argv else allocate_until_flush
scores = cl_array.zeros(queue, TOKENS * TOKENS, np.float32, allocator=allocator)
for _ in range(2):
    for _ in range(LAYERS):
        scores = cl_math.exp(scores * -0.125 + 0.5) * 0.25
    queue.finish()
    until_flush.clear()
print(f"{scores[:1].get()[0]:.6f}")
