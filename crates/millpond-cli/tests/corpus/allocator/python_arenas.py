"""One object in a thousand keeps Python's arenas alive."""

import time

rows = [(number, number + 0.5) for number in range(1_500_000)]  # blamed
kept = rows[::1000]
del rows
time.sleep(2)
