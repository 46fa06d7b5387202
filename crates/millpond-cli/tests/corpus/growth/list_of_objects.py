"""A list of small objects that only grows. None of them reaches malloc."""

import time

seen = []


def remember(number):
    seen.append({"id": number, "path": f"/items/{number}"})  # blamed


for request in range(30_000):
    remember(request)
    if request % 10 == 0:
        time.sleep(0.001)
