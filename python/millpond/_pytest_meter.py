"""Makes each phase of a test a section of the tracer's, and shows what the watcher measured."""

from __future__ import annotations

import gc
import json
import sys
import unittest
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TypedDict

import pytest

from millpond import _native

LATEST, RANKING = "l", "r"
LIMITS = ("max_peak", "max_growth")
CALLS_METHOD = "_callTestMethod"
EXAMPLE = '@pytest.mark.millpond(max_peak="100 MiB", max_growth="1 MiB")'


class Measured(TypedDict):
    section: str
    exact: bool
    bytes: int
    lines: list[tuple[str, int]]


class Answer(TypedDict):
    peaks: list[Measured]
    kept: list[Measured]
    wasted: str | None


def ask(question: str) -> Answer | str:
    """Text says why there is no answer."""
    try:
        answer: Answer = json.loads(_native.ask(question))
    except (OSError, ValueError) as error:
        return f"millpond's watcher has stopped, so memory was not measured ({error})."
    return answer


@contextmanager
def section(name: str, exact: bool = False) -> Iterator[None]:
    _native.section(name.encode(errors="replace"), exact)
    try:
        yield
    finally:
        _native.section(b"", False)


def limits_of(item: pytest.Item) -> dict[str, int]:
    """Each comes from the nearest marker that has it: parameter, function, class, module."""
    limits: dict[str, int | None] = {}
    of_parameters = getattr(getattr(item, "callspec", None), "marks", [])
    for marker in [*of_parameters, *item.iter_markers()]:
        if marker.name != "millpond":
            continue
        if marker.args or not marker.kwargs or marker.kwargs.keys() - LIMITS:
            pytest.fail(f"this marker takes one or both of these: {EXAMPLE}", pytrace=False)
        for name, size in marker.kwargs.items():
            try:
                limits.setdefault(name, None if size is None else _native.parse_size(size))
            except ValueError as error:
                raise pytest.fail.Exception(f"{name}={error}", pytrace=False) from None
    return {name: limit for name, limit in limits.items() if limit is not None}


def row(size: int, exact: bool, text: str) -> str:
    return f"{'' if exact else '~'}{_native.format_size(size)}".rjust(12) + f"  {text}"


def rows_of_lines(measured: Measured) -> list[str]:
    return [row(size, measured["exact"], place) for place, size in measured["lines"]]


@contextmanager
def measuring(name: str, limits: dict[str, int], answers: list[Answer | str]) -> Iterator[None]:
    # Earlier garbage would hide growth when it is freed, and the test's own is no growth.
    if "max_growth" in limits:
        gc.collect()
    with section(name, exact=bool(limits)):
        yield
        if "max_growth" in limits:
            gc.collect()
    if limits:
        answers.append(ask(LATEST))


def enforce(limits: dict[str, int], answer: Answer | str) -> None:
    if isinstance(answer, str):
        pytest.fail(answer, pytrace=False)
    faults = []
    for name, measured in zip(LIMITS, answer["peaks"] + answer["kept"], strict=True):
        if name in limits and measured["bytes"] > limits[name]:
            size, limit = map(_native.format_size, (measured["bytes"], limits[name]))
            if size == limit:
                size = f"{measured['bytes']:,} bytes"
            faults += [f"its {name.removeprefix('max_')} was {size}, and {name} is {limit}:"]
            faults += rows_of_lines(measured)
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


class Meter:
    answer: Answer | str = "the session did not finish."

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        with section(f"{item.nodeid} (setup)"):
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        with section(f"{item.nodeid} (teardown)"):
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        limits, answers = limits_of(item), list[Answer | str]()
        case = getattr(item, "instance", None)
        if isinstance(case, unittest.TestCase):
            # Its setUp and tearDown are part of this phase.
            def call_method(method: object) -> None:
                with measuring(item.nodeid, limits, answers):
                    getattr(type(case), CALLS_METHOD)(case, method)

            setattr(case, CALLS_METHOD, call_method)
            with section(f"{item.nodeid} (setup)"):
                yield
            delattr(case, CALLS_METHOD)
            if limits and not answers and not getattr(item, "_excinfo", None):
                answers.append("this TestCase runs its methods in a way that cannot be measured.")
        else:
            with measuring(item.nodeid, limits, answers):
                yield
        for answer in answers:
            enforce(limits, answer)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """pytest-xdist's workers get here before their controller, whose answer includes theirs."""
        # pytest keeps the last failure's frames there, for a debugger.
        for name in ("last_exc", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        gc.collect()
        self.answer = ask(RANKING)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if isinstance(self.answer, str):
            terminalreporter.write_line(self.answer, red=True)
            return
        lists = {"highest peaks": self.answer["peaks"], "memory left behind": self.answer["kept"]}
        for title, ranking in lists.items():
            terminalreporter.write_sep("=", f"millpond: {title}")
            for measured in ranking:
                heading = row(measured["bytes"], measured["exact"], measured["section"])
                terminalreporter.write_line(heading, bold=True)
                for line in rows_of_lines(measured):
                    terminalreporter.write_line(f"{'':12}{line}")
            if not ranking:
                terminalreporter.write_line("No test has enough to list.")
        if self.answer["wasted"]:
            terminalreporter.write_sep("=", "millpond: memory that no test holds")
            terminalreporter.write(self.answer["wasted"])
