"""Installs, from conda-forge, each CPython that the tracer is tested with. It does not know 3.9."""

import asyncio
import sys
from pathlib import Path

import rattler

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]


async def install(folder: Path) -> None:
    machine = rattler.VirtualPackage.detect()
    for version in VERSIONS:
        if not (folder / version / "bin" / "python").exists():
            wanted = [f"python={version}"]
            packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
            await rattler.install(packages, folder / version, show_progress=False)


asyncio.run(install(Path(sys.argv[1]).resolve()))
