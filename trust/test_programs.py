"""Everyday programs print the same with millpond as without. Each is a script in programs/."""

import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PLACES = {"ROOT": str(HERE.parent), "LLAMA": f"{sys.prefix}/../llama.cpp/bin"}


@pytest.mark.parametrize("script", sorted(HERE.glob("programs/*.sh")), ids=lambda path: path.stem)
def test_output_is_the_same(scene, script):
    run, why, outputs = ["millpond", "run"], ["millpond", "why"], []
    for launcher in [], run, why, [*why, *run]:
        command = f"cd $(mktemp -d -p .) && exec {' '.join(launcher)} bash -euo pipefail $0"
        outputs.append(scene.run("sh", "-c", command, script, timeout=900, **PLACES).stdout)
    print(outputs[0])
    assert outputs[0].strip() and outputs == outputs[:1] * 4
