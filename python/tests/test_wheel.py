import re
import sys
from pathlib import Path

import pytest

import millpond

TARGET = Path(sys.prefix).parent
(WHEEL,) = TARGET.glob("wheels/millpond-*.whl")
USES_ALL = """
import millpond, sys
millpond.step()
kept = bytearray(50 << 20)
print(millpond.stats() is not None, [name for name in ("numpy", "pytest") if name in sys.modules])
"""


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_it_is_complete_in_a_fresh_environment(scene, version):
    scene.run(TARGET / f"pythons/{version}/bin/python", "-m", "venv", "--without-pip", "fresh")
    python, command = scene.folder / "fresh/bin/python", scene.folder / "fresh/bin/millpond"
    scene.run("pip", "--python", python, "install", "--no-index", WHEEL)
    program = [python, scene.write("program.py", USES_ALL)]
    for launcher in [command], [python, "-m", "millpond"]:
        assert scene.run(*launcher, "run", *program, PATH="/nowhere").stdout == "True []\n"
        verdict = scene.run(*launcher, "why", *program, PATH="/nowhere").stderr
        assert "and 1 steps, on glibc" in verdict


def test_the_module_finds_its_command_after_an_install_to_a_folder(scene):
    scene.run("pip", "install", "--no-index", "--target", "folder", WHEEL)
    python = TARGET / "pythons/3.12/bin/python"
    said = scene.run(python, "-m", "millpond", "--version", PYTHONPATH="folder").stdout
    assert said == f"millpond {millpond.__version__}\n"


def test_importing_it_pulls_in_no_framework(scene):
    assert scene.python(USES_ALL).stdout == "False []\n"


def test_pythons_ignored_signals_are_not_passed_on(scene):
    ignored = ["grep", "SigIgn", "/proc/self/status"]
    assert (
        scene.run("python", "-m", "millpond", "run", *ignored).stdout == scene.run(*ignored).stdout
    )


def test_nothing_in_it_needs_the_build_machine_or_more_than_its_glibc_floor(scene):
    """maturin checks the module alone."""
    scene.run("millpond", "why", "millpond", "run", "true", XDG_CACHE_HOME=str(scene.folder))
    libraries = list(scene.folder.glob("millpond/*.so"))
    assert len(libraries) == 2 and "manylinux_2_28" in WHEEL.name
    for file in [*libraries, Path(sys.prefix, "bin/millpond"), millpond._native.__file__]:
        headers = scene.run("objdump", "-p", file).stdout
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28, file
        assert not re.search("RPATH|RUNPATH", headers), file


def test_the_stubs_describe_the_module(scene):
    scene.run("python", "-m", "mypy.stubtest", "--ignore-disjoint-bases", "millpond._native")
