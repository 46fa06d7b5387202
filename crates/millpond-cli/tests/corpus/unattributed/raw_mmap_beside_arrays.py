"""Memory from a raw system call, beside honest arrays."""

import ctypes
import platform
import time

import numpy as np

syscall = ctypes.CDLL(None).syscall
syscall.restype, syscall.argtypes = ctypes.c_void_p, [ctypes.c_long] * 7
MMAP = {"x86_64": 9, "aarch64": 222}[platform.machine()]
ctypes.memset(syscall(MMAP, 0, 120 << 20, 3, 0x22, -1, 0), 1, 120 << 20)
for _ in range(200):
    np.ones(100_000).sum()
    time.sleep(0.01)
