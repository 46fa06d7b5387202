"""Each test of other people's suites ends the same way with millpond as without."""

from collections import Counter
from xml.etree import ElementTree

import pytest

LAUNCHERS = {"run": ["millpond", "run", "--"], "why": ["millpond", "why", "--"]}
PYTEST = ["python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--junit-xml=results.xml"]
# Debian's, since conda-forge's has no tests.
CPYTHON = ["/usr/bin/python3", "-m", "test", "-j4", "--timeout=900", "--junit-xml=results.xml"]
SUITES = {
    "numpy": [*PYTEST, "-m", "not slow", "--pyargs", "numpy"],
    "sklearn": [*PYTEST, "--pyargs"]
    + [f"sklearn.{part}" for part in "cluster.tests.test_k_means decomposition svm tree".split()],
    "cpython": CPYTHON
    + "test_threading test_thread test_threading_local test_fork1 test_wait4 test_os test_subprocess "
    "test_multiprocessing_fork test_multiprocessing_forkserver test_multiprocessing_spawn "
    "test_mmap test_ctypes test_signal test_threadsignals test_faulthandler test_tracemalloc".split(),
}


def outcomes(scene, command):
    scene.run(*command, status=None, timeout=3600, PYTHONHASHSEED="0", OMP_NUM_THREADS="2")
    results, found = scene.folder / "results.xml", Counter()
    for case in ElementTree.parse(results).iter("testcase"):
        tags = {child.tag for child in case} & {"error", "failure", "skipped"}
        # Some have random numbers for parameters.
        name = f"{case.get('classname', '')} {case.get('name', '').split('[')[0]}"
        found[name, min(tags, default="passed")] += 1
    results.unlink()
    return found


@pytest.mark.parametrize("suite", SUITES)
def test_outcomes_are_the_same(scene, suite):
    plain, differences = outcomes(scene, SUITES[suite]), {}
    counts = Counter(outcome for _, outcome in plain.elements())
    print(suite, dict(counts))
    assert counts["passed"] > 1000
    for name, launcher in LAUNCHERS.items():
        ours = outcomes(scene, launcher + SUITES[suite])
        if ours != plain:
            differences[name] = {"only with": ours - plain, "only without": plain - ours}
    assert not differences, str(differences)
