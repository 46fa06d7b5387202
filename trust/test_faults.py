"""Faults that take long to try, or need rights that the quick tests cannot count on."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "crates/millpond-cli/tests/programs"
WORK = ["./faults", "some_of_everything"]
# A failure of these is the kernel's breach of its word, or ends the test program's own checks.
NEVER_FAIL = {"execve", "exit", "exit_group", "futex", "brk", "getpid", "gettid", "wait4", "alarm"}
NEVER_FAIL |= {"arch_prctl", "set_tid_address", "clock_gettime", "rt_sigtimedwait", "recvfrom"}


@pytest.fixture
def scene(scene):
    include = ROOT / "crates/millpond-malloc/include"
    flags = ["-O1", "-g", "-fno-builtin", "-pthread", "-rdynamic", "-I", include]
    scene.run("cc", *flags, PROGRAMS / "faults.c", "-o", "faults")
    return scene


def faults(scene, strace, command):
    """Options for strace: the first twelve calls of each kind, and then ever fewer."""
    scene.run(*strace, *command, status=None)
    calls = Counter(re.findall(r"^\d+ +(\w+)\(", (scene.folder / "calls").read_text(), re.M))
    options = [
        f"--inject={call}:error=ENOMEM:when={turn}"
        for call in sorted(calls.keys() - NEVER_FAIL)
        for turn in [*range(1, 13), *(int(12 * 1.25**power) for power in range(1, 20))]
        # The loader itself crashes without its first mapping.
        if turn <= calls[call] and (call, turn) != ("mmap", 1)
    ]
    print(f"{len(options)} failures of {len(calls.keys() - NEVER_FAIL)} kinds of call")
    assert len(options) > 100
    return options


@pytest.mark.parametrize("library", ["allocator", "tracer"])
def test_each_system_call_fails_in_turn(scene, library):
    if library == "allocator":
        strace = ["strace", "-E", "LD_PRELOAD=" + scene.run("millpond", "lib").stdout.strip()]
    else:
        strace = ["millpond", "why", "--quiet", "strace"]
    strace += ["--follow-forks", "--output=calls"]
    for fault in faults(scene, strace, WORK):
        ended = scene.run(*strace, fault, *WORK, status=None)
        is_loaders = ended.returncode == 127 or "Fatal glibc error" in ended.stderr
        assert ended.returncode == 0 or is_loaders, (fault, ended)


def test_each_of_the_watchers_calls_fails_in_turn(scene):
    """Either the command does not start, or it ends as it would have, and is waited for."""
    strace = ["strace", "--follow-forks", "--detach-on=execve", "--output=calls"]
    why = ["millpond", "why", "sh", "-c", "echo began; sleep 0.2; exit 7"]
    for fault in faults(scene, strace, why):
        ended = scene.run(*strace, fault, *why, status=None)
        assert (ended.returncode == 7) == (ended.stdout == "began\n"), (fault, ended)


@pytest.mark.parametrize("launcher", ["run", "why"])
def test_what_starts_under_an_address_limit_is_right(scene, launcher):
    """The limit is the program's, and not the watcher's."""
    for mib in (24, 32, 48, 64, 96, 128, 256, 1024):
        scene.run("millpond", launcher, "prlimit", f"--as={mib << 20}", *WORK)


def test_valgrind_finds_no_fault_in_the_libraries(scene):
    """It leaves `malloc` to them, and checks their own reads, writes and system calls."""
    valgrind = [
        "valgrind",
        "-q",
        "--error-exitcode=9",
        "--soname-synonyms=somalloc=nouserintercepts",
    ]
    scene.run("millpond", "run", *valgrind, *WORK)
    valgrind += [f"--suppressions={ROOT}/trust/probe.supp"]
    scene.run("millpond", "why", "millpond", "run", *valgrind, *WORK)


def test_valgrind_finds_no_fault_in_the_watcher(scene):
    valgrind = ["valgrind", "-q", "--error-exitcode=9"]
    scene.run(*valgrind, "millpond", "why", *WORK)


def test_the_reader_survives_a_hundred_thousand_files(scene):
    test = ["test", "--locked", "--manifest-path", ROOT / "Cargo.toml", "-p", "millpond-report"]
    scene.run("cargo", *test, "--test=fuzz", PROPTEST_CASES="100000", timeout=3600)


@pytest.fixture
def confined():
    """Starts a command in a cgroup of 400 MiB, below our own. It needs root and cgroup v1."""
    own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())[1]
    group = Path(f"/sys/fs/cgroup/memory{own}/millpond-{os.getpid()}")
    group.mkdir()
    (group / "memory.limit_in_bytes").write_text("400M")
    yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]
    group.rmdir()


def test_the_cache_gives_way_under_a_tight_memory_limit(scene, confined):
    program = """
        import mmap, numpy as np
        for round in range(20):
            arrays = [np.ones((4 + round % 7) << 17) for _ in range(300 // (4 + round % 7))]
            del arrays
            with mmap.mmap(-1, 280 << 20, mmap.MAP_PRIVATE) as direct:
                np.frombuffer(direct, np.uint8).fill(1)
    """
    scene.python(program, under=[*confined, "millpond", "run"])


def test_a_kill_for_memory_is_announced_and_explained(scene, confined):
    test = """
        import time
        def test_greedy():
            kept = []
            while True:
                kept.append(bytearray(4 << 20))
                time.sleep(0.01)
    """
    scene.write("test_it.py", test)
    said = scene.run(*confined, "pytest", "--millpond", status=137).stderr
    print(said)
    assert re.search(r"% of the memory is in use. It was in test_it.py::test_greedy", said)
    assert "killed for lack of memory" in said and "MiB  test_it.py:5 in test_greedy" in said


def test_as_a_containers_first_process_it_reaps_orphans(scene):
    script = "(sleep 0.1 & echo $! > orphan); sleep 1; ! kill -0 $(cat orphan)"
    scene.run("unshare", "--pid", "--fork", "--mount-proc", "millpond", "why", "sh", "-c", script)


def test_the_libraries_run_on_the_oldest_glibc(scene):
    (root,) = Path(sys.prefix, "../glibc-2.28").glob("*/sysroot")
    (compiler,) = root.parent.parent.glob("bin/*-gcc")
    (loader,) = root.glob("lib64/ld-linux*")
    flags = ["-std=gnu2x", "-pthread", "-rdynamic", "-I", ROOT / "crates/millpond-malloc/include"]
    flags += [f"-Wl,--dynamic-linker={loader},-rpath={loader.parent}", "-ldl"]
    early = """
        #include <pthread.h>
        #include <stdlib.h>
        static void use(void) { free(malloc(1 << 20)); }
        __attribute__((constructor)) static void start(void) { pthread_atfork(use, 0, use); }
    """
    shared = ["-shared", "-fPIC", "-fno-builtin", "-pthread"]
    scene.run(compiler, *shared, scene.write("early.c", early), "-o", "early.so")
    scene.run(
        compiler, PROGRAMS / "process.c", "-Wl,--no-as-needed", "./early.so", *flags, "-o", "old"
    )
    for case in "fork_while_threads_allocate", "threads_come_and_go":
        scene.run("millpond", "run", "./old", case)
    scene.run("millpond", "why", "millpond", "run", "./old", "fork_while_threads_allocate")
    assert scene.verdict()["totals"]["allocations"] > 1000
