"""Pure Python that makes and drops small objects."""

import json

import report

record = {"user": "someone", "tags": ["a", "bb", "ccc"], "scores": list(range(300, 330))}
total = 0

report.start()
for number in range(300_000):
    total += len(json.loads(json.dumps(record))["tags"]) + len(f"{number}:{total}".split(":"))
report.finish(total)
