import re

import pytest

SUITE = """
import pytest
kept = []

def test_spike():
    assert bytearray(80 << 20)

def test_keeps():
    kept.extend(str(number) * 20 for number in range(100_000, 200_000))

@pytest.fixture
def data():
    return bytearray(30 << 20)

def test_modest(data):
    print("captured")
"""
MARKED = """
import pytest, unittest
pytestmark = pytest.mark.millpond(max_peak="1 mb")
kept, cache = [], [bytearray(2 << 20)]

def test_just_below():
    blocks = [bytearray(900) for _ in range(1000)]

def test_just_above():
    blocks = [bytearray(1050) for _ in range(1000)]

@pytest.mark.millpond(max_peak="1G", max_growth="100k")
class TestGrowth:
    def test_small_objects(self):
        kept.extend(object() for _ in range(8000))

    def test_cycle(self):
        cycle = [bytearray(5 << 20)]
        cycle.append(cycle)

    def test_replacement(self):
        cache[0] = bytearray(2 << 20)

    def test_more_blocks_than_a_sampled_run_keeps(self):
        blocks = [object() for _ in range(700_000)]

    def test_own_failure(self):
        kept.append(bytearray(1 << 20))
        assert 1 == 2

@pytest.mark.millpond(max_peak="5M")
@pytest.mark.parametrize("size", [pytest.param(9, marks=pytest.mark.millpond(max_peak=None))])
def test_lifted(size):
    bytearray(size << 20)

class TestCase(unittest.TestCase):
    def setUp(self):
        self.data = bytearray(9 << 20)

    def test_set_up(self):
        pass

    def test_method(self):
        bytearray(2 << 20)
"""
KILLED = """
import os, time
kept = []

def test_before():
    kept.append(bytearray(60 << 20))

def test_greedy():
    block = bytearray(120 << 20)
    time.sleep(1)
    {}
    os.kill(os.getpid(), 9)
"""
EACH_WAY = pytest.mark.parametrize("workers", ["-n0", "-n2"])


def outcomes(output):
    return {name: outcome for outcome, name in re.findall(r"^([A-Z]+) \S+::(\w+)", output, re.M)}


def test_it_is_inert_unless_asked_for(scene):
    scene.write("test_it.py", MARKED + "def test_alone(): assert 'LD_PRELOAD' not in os.environ")
    scene.write("conftest.py", "import builtins, os; builtins.os = os")
    output = scene.run("pytest", "-q", "--strict-markers", "-k", "not own_failure").stdout
    assert "10 passed" in output and "millpond" not in output


@EACH_WAY
def test_it_lists_peaks_and_what_is_left_with_lines(scene, workers):
    scene.write("test_it.py", SUITE)
    ended = scene.run("pytest", "--millpond", workers)
    _, peaks, left = re.split("=+ millpond: .*\n", ended.stdout)
    names = re.findall(r"::(.*)", peaks)
    assert names[:3] == ["test_spike", "test_modest (setup)", "test_keeps"], peaks
    assert "~80.0 MiB  test_it.py:5 in test_spike" in peaks
    size, name, line = re.match(r" *~(\S+) MiB  (\S+)\n.* MiB  (\S+)", left).groups()
    assert (name, line) == ("test_it.py::test_keeps", "test_it.py:8")
    assert float(size) == pytest.approx(17, rel=0.35)
    assert "test_spike" not in left and "test_modest" not in left and "captured" not in ended.stdout
    assert ended.stderr == "" and not list(scene.folder.glob("*.millpond"))


@EACH_WAY
def test_markers_are_exact(scene, workers):
    scene.write("test_it.py", MARKED)
    output = scene.run("python", "-m", "pytest", "--millpond", "-rA", workers, status=1).stdout
    failed = {name for name, outcome in outcomes(output).items() if outcome != "PASSED"}
    assert failed == {"test_just_above", "test_small_objects", "test_own_failure", "test_method"}, (
        output
    )
    assert re.search(r"and max_peak is 1.0 MiB:\n.* MiB  test_it.py:9 in", output)
    assert re.search(r"and max_growth is 100.0 KiB:\n.* KiB  test_it.py:14 in", output)
    assert "assert 1 == 2" in output and "6 passed" in output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [("'1G'", "one or both"), ("peak=1", "one or both"), ("max_peak='1,5G'", "max_peak='1,5G': ")],
)
def test_a_mistyped_marker_fails_its_test(scene, arguments, complaint):
    scene.write("test_it.py", f"import pytest\n@pytest.mark.millpond({arguments})\ndef test(): 0")
    assert complaint in scene.run("pytest", "--millpond", status=1).stdout


@pytest.mark.parametrize(("workers", "status"), [("-n0", 137), ("-n1", 1)])
def test_a_kill_names_the_test_and_what_held_the_memory(scene, workers, status):
    scene.write("test_it.py", KILLED.format(""))
    said = scene.run("pytest", "--millpond", workers, status=status).stderr
    expected = r"died in test_it.py::test_greedy.*\n.*120.0 MiB  test_it.py:8.*\n.*60.0 MiB.*:5 in"
    assert re.search(expected, said) and "All is well" not in said, said
    assert "from pytest:" not in said, said


def test_the_recording_says_so_too_if_the_watcher_was_killed(scene):
    scene.write("test_it.py", KILLED.format("os.kill(os.getppid(), 9)"))
    scene.run("pytest", "--millpond", status=-9)
    (standstill,) = scene.verdict()["standstills"]
    assert standstill["sections"] == ["test_it.py::test_greedy"]
    assert standstill["holders"][0]["place"] == "test_it.py:8 in test_greedy"


def test_without_its_watcher_a_limit_does_not_pass(scene):
    test = """
        import os, pytest
        @pytest.mark.millpond(max_peak="1G")
        def test(): os.kill(os.getppid(), 9)
    """
    scene.write("test_it.py", test)
    output = scene.run("pytest", "--millpond", status=-9).stdout
    assert "watcher has stopped" in output and "1 failed" in output


def test_fragmentation_is_named_though_no_test_holds_it(scene):
    suite = """
        import time, warnings, numpy as np
        def test_steps():
            np.ones(2 << 20)
            fields = []
            for step in range(200):
                fields.append(np.ones(150_000))
                warnings.warn(f"step {step} is unstable" + " " * 3000)
        def test_later():
            time.sleep(2)
    """
    scene.write("test_it.py", suite)
    output = scene.run("pytest", "--millpond").stdout
    assert "memory that no test holds" in output and "`millpond run` would help" in output


def test_it_can_be_asked_for_in_a_file_and_keep_its_recording(scene):
    scene.write("test_it.py", SUITE)
    scene.write("pytest.ini", "[pytest]\naddopts = --millpond-output 'a b.millpond'")
    assert "highest peaks" in scene.run("pytest").stdout
    assert scene.verdict()["status"] == 0


def test_a_program_that_calls_pytest_is_not_started_again(scene):
    scene.write("test_it.py", SUITE)
    program = "import pytest; print('began'); raise SystemExit(pytest.main(['--millpond']))"
    refused = scene.python(program, status=4)
    assert refused.stdout == "began\n" and "millpond why --quiet" in refused.stderr
    assert "test_spike" in scene.python(program, under=["millpond", "why", "--quiet"]).stdout


def test_a_limit_that_cannot_be_judged_does_not_pass(scene):
    suite = """
        import pytest, unittest
        pytestmark = pytest.mark.millpond(max_peak="1G")
        class TestOwnWay(unittest.TestCase):
            def run(self, result): self.test()
            def test(self): pass
        class TestSkipped(unittest.TestCase):
            def test(self): self.skipTest("for a reason")
    """
    scene.write("test_it.py", suite)
    output = scene.run("pytest", "--millpond", status=1).stdout
    assert "cannot be measured" in output and "1 failed, 1 skipped" in output
