"""Garbage with cycles, which waits for the collector."""

import time

end = time.monotonic() + 3
while time.monotonic() < end:
    node = {"payload": bytes(3000)}
    node["self"] = node
