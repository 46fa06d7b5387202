"""Installs from conda-forge each CPython that is tested, Rust for macOS and the wheel's linker."""

import asyncio
import platform
import sys
from pathlib import Path

import rattler

# The tracer does not know 3.9.
PYTHONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]
WANTED = {f"pythons/{version}": [f"python={version}"] for version in PYTHONS}
WANTED["rust-for-macos"] = ["rust", "rust-std-aarch64-apple-darwin"]
PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]
WANTED["glibc-2.28"] = [f"gcc_impl_{PLATFORM}", f"sysroot_{PLATFORM}=2.28"]

# For trust/run.
EXTRA = {"llama.cpp": ["llama.cpp 9222.* cpu_*"]}


async def install(target: Path, environments: dict[str, list[str]]) -> None:
    machine = rattler.VirtualPackage.detect()
    for name, wanted in environments.items():
        done = target / name / "installed"
        if not done.exists():
            packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
            await rattler.install(packages, target / name, show_progress=False)
            done.touch()


asyncio.run(install(Path(sys.argv[1]).resolve(), WANTED | (EXTRA if sys.argv[2:] else {})))
