"""The allocators that are compared, and the builds that the benchmark needs."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "bench" / "programs"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
BUILT = TARGET / "bench"
RELEASE = TARGET / "release"

FLOOR = "lean floor"
OURS = "millpond"


@dataclass(frozen=True)
class Allocator:
    name: str
    library: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        preload = {"LD_PRELOAD": str(self.library)} if self.library else {}
        # With one PoCL device that runs in the calling thread, backlog cannot move the peak.
        return {**os.environ, "POCL_DEVICES": "basic", **self.variables, **preload}


def output(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    run = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment
    )
    return run.stdout.strip()


def compile_c(source: Path, target: Path, *flags: str) -> Path:
    if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
        BUILT.mkdir(parents=True, exist_ok=True)
        output("cc", "-O3", "-fno-builtin-malloc", "-pthread", source, "-o", target, *flags)
    return target


def c_program(name: str) -> Path:
    return compile_c(PROGRAMS / f"{name}.c", BUILT / name, "-std=gnu2x", "-fno-builtin-free", "-lm")


def system_library(name: str) -> Path:
    path = Path(output("cc", f"-print-file-name={name}"))
    if not path.is_absolute():
        raise SystemExit(f"{name} is not installed; bench/run installs it on Debian and Ubuntu")
    return path.resolve()


def mimalloc() -> Path:
    """The version that millpond itself uses, with the flags of mimalloc's own release build."""
    packages = json.loads(output("cargo", "metadata", "--locked", "--format-version=1"))["packages"]
    crate = next(package for package in packages if package["name"] == "libmimalloc-sys")
    source = Path(crate["manifest_path"]).parent / "mimalloc"
    defines = ["NDEBUG", "MI_MALLOC_OVERRIDE", "MI_SHARED_LIB", "MI_SHARED_LIB_EXPORT"]
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-ftls-model=initial-exec"]
    flags += [f"-I{source / 'include'}", *(f"-D{name}" for name in defines)]
    return compile_c(source / "src" / "static.c", BUILT / f"mimalloc-{crate['version']}.so", *flags)


def check_preload(allocator: Allocator) -> None:
    """A library that exports no malloc would be loaded without a word, and measure glibc."""
    provider = Path(output(c_program("provider"), environment=allocator.environment()))
    if allocator.library and provider != allocator.library:
        raise SystemExit(f"{allocator.name}: malloc comes from {provider}, not {allocator.library}")


def allocators() -> list[Allocator]:
    output("cargo", "build", "--release", "--locked", "--workspace", "--bins")
    jemalloc = system_library("libjemalloc.so.2")
    tuned = "thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1"
    found = [
        Allocator("glibc"),
        Allocator(FLOOR, None, {"MALLOC_MMAP_THRESHOLD_": "65536"}),
        Allocator("jemalloc", jemalloc),
        Allocator("jemalloc tuned", jemalloc, {"MALLOC_CONF": tuned}),
        Allocator("mimalloc", mimalloc()),
        Allocator("tcmalloc", system_library("libtcmalloc_minimal.so.4")),
        Allocator(OURS, Path(output(RELEASE / "millpond", "lib"))),
    ]
    for allocator in found:
        check_preload(allocator)
    return found
