"""A handler that was registered with `atexit` takes seconds."""

import atexit
import time


@atexit.register
def release():
    time.sleep(2)  # blamed
