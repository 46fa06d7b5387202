"""The garbage collector of a pre-forked server's worker writes to every object."""

import gc
import os
import time

routes = [[None] * 8 for _ in range(500_000)]  # blamed
for _ in range(2):
    if os.fork() == 0:
        time.sleep(0.5)
        gc.collect()
        time.sleep(1.5)
        os._exit(0)
os.wait(), os.wait()
