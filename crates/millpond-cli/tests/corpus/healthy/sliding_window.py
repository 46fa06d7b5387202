"""A window of recent events."""

import collections
import json
import time

recent, end = collections.deque(maxlen=5000), time.monotonic() + 3
while time.monotonic() < end:
    recent.append(json.loads('{"user": "someone", "values": [1.5, 2.5, 3.5]}'))
