"""Memory, mappings and speed stay flat. Run these on a machine that does nothing else."""

from pathlib import Path
from statistics import median

import pytest


@pytest.mark.parametrize(
    ("periods", "seconds", "slots"), [(30, 60, 100), (7, 40, 1550)], ids=["30-minutes", "16-GiB"]
)
def test_it_stays_flat(scene, periods, seconds, slots):
    scene.run("cc", "-O2", "-fno-builtin", "-pthread", Path(__file__).with_name("soak.c"))
    command = ["millpond", "run", "./a.out", *map(str, (periods, seconds, slots))]
    output = scene.run(*command, timeout=2 * periods * seconds).stdout
    print("resident MiB, live MiB, mappings, MiB a second", output, sep="\n")
    rows = [[float(word) for word in line.split()] for line in output.splitlines()][1:]
    third = len(rows) // 3
    early, late = (
        [*map(median, zip(*part, strict=True))] for part in (rows[:third], rows[-third:])
    )
    assert late[0] <= 1.1 * early[0] and late[2] <= 1.25 * early[2] and late[3] >= 0.8 * early[3]
    # The count of live bytes leaves out the blocks that are being filled, and misses brief peaks.
    assert max(row[0] for row in rows) <= 1.25 * max(row[1] for row in rows)
