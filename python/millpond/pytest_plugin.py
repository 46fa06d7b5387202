"""What pytest loads in every run: the options and the marker. Only `--millpond` starts anything."""

import os
import sys

import pytest

from millpond import _native

# Set for the second start, so that there is no third.
RESTARTED = "MILLPOND_PYTEST_RESTARTED"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("millpond", "memory, by millpond")
    group.addoption(
        "--millpond",
        action="store_true",
        help="list the tests that take and keep most memory, and enforce `millpond` markers",
    )
    group.addoption(
        "--millpond-output",
        metavar="FILE",
        help="the same, and keep the recording in FILE for `millpond report`",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A tracer must be there from the start. This is before conftest.py imports anything heavy."""
    options, restarted = early_config.known_args_namespace, os.environ.pop(RESTARTED, None)
    if not (options.millpond or options.millpond_output) or _native.has_watcher():
        return
    if restarted:
        raise pytest.UsageError("--millpond: the tracer cannot enter this Python.")
    if not _is_the_program():
        raise pytest.UsageError(
            "--millpond cannot restart a program that calls pytest.main(). "
            "Start that program as `millpond why --quiet -- python ...`."
        )
    from millpond import _command

    if capture := early_config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()
    os.environ[RESTARTED] = "1"
    output = [f"--output={options.millpond_output}"] if options.millpond_output else []
    _command.become(["why", "--quiet", *output, "--", sys.executable, *sys.orig_argv[1:]])


def _is_the_program() -> bool:
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    is_module = spec is not None and spec.name == "pytest.__main__"
    return is_module or os.path.basename(sys.argv[0]) in ("pytest", "py.test")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "millpond(max_peak=SIZE, max_growth=SIZE): with --millpond, fail a test that has more "
        "memory at once, or leaves more behind",
    )
    if config.getoption("millpond") or config.getoption("millpond_output"):
        if not _native.has_watcher():
            raise pytest.UsageError(
                "--millpond came too late. Give it as an argument or in addopts."
            )
        from millpond._pytest_meter import Meter

        config.pluginmanager.register(Meter(), "millpond-meter")
