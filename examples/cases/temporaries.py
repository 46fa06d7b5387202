"""Unfused attention, queued on an OpenCL device much faster than it runs. Add `--pool` to cure it."""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.clmath as cl_math

TOKENS, LAYERS = 1536, 32
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
allocator = None
if "--pool" in sys.argv:
    import millpond.opencl

    allocator = millpond.opencl.Pool(queue)


def layer(scores: cl_array.Array) -> cl_array.Array:
    return cl_math.exp(scores * -0.125 + 0.5) * 0.25


scores = cl_array.zeros(queue, TOKENS * TOKENS, np.float32, allocator=allocator)
for _ in range(LAYERS):
    scores = layer(scores)
print(f"{scores.get().mean():.6f}")
