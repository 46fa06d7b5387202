"""For python/tests and trust/, which test the wheel that `scripts/wheel --install` installed."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

BIN = Path(sys.executable).parent


class Scene:
    """A folder outside the checkout."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).write_text(dedent(text).lstrip("\n"))
        return name

    def run(self, *command, status=0, timeout=240, **variables):
        environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"} | variables
        ended = subprocess.run(
            command,
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            errors="replace",
        )
        assert status in (None, ended.returncode), ended.stdout + ended.stderr
        return ended

    def python(self, text, *, under=(), **options):
        return self.run(*under, "python", self.write("program.py", text), **options)

    def verdict(self):
        (recording,) = self.folder.glob("*.millpond")
        return json.loads(self.run("millpond", "report", "--json", recording).stdout)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
