"""Each test of other people's suites ends the same way with millpond as without."""

from collections import Counter
from xml.etree import ElementTree

import pytest

LAUNCHERS = {"run": ["millpond", "run", "--"], "why": ["millpond", "why", "--"]}
PYTEST = ["python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--junit-xml=results.xml"]
# Debian's, since conda-forge's has no tests.
CPYTHON = ["/usr/bin/python3", "-m", "test", "-j4", "--timeout=900", "--junit-xml=results.xml"]
SKLEARN_PARTS = "cluster.tests.test_k_means decomposition svm tree"
CPYTHON_PARTS = """threading thread threading_local fork1 wait4 os subprocess multiprocessing_fork
    multiprocessing_forkserver multiprocessing_spawn mmap ctypes signal threadsignals faulthandler
    tracemalloc"""
SUITES = {
    "numpy": [*PYTEST, "-m", "not slow", "--pyargs", "numpy"],
    "sklearn": [*PYTEST, "--pyargs", *(f"sklearn.{part}" for part in SKLEARN_PARTS.split())],
    "cpython": [*CPYTHON, *(f"test_{part}" for part in CPYTHON_PARTS.split())],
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
