"""The `millpond` command that was installed with this package."""

import os
import signal
from importlib import metadata
from pathlib import Path
from typing import NoReturn


def path() -> Path:
    """Not by PATH, which may lack this environment or have another's."""
    listed = [Path(file.locate()) for file in metadata.files("millpond") or []]
    # `pip install --target` moves it after it has been listed.
    moved = Path(__file__).parent.parent / "bin/millpond"
    for candidate in [*listed, moved]:
        if candidate.name == "millpond" and candidate.is_file():
            return candidate.resolve()
    raise FileNotFoundError("the millpond command is missing. Install the package again")


def become(arguments: list[str]) -> NoReturn:
    # Python ignores these, and the user's program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(path(), ["millpond", *arguments])
