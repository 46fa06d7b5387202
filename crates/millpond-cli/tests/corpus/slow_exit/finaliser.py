"""An object's finaliser takes seconds."""

import time


class Pool:
    def __del__(self, sleep=time.sleep):
        sleep(2)  # blamed


pool = Pool()
