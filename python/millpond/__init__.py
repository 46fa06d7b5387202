"""Keeps the memory of tensor programs flat, and says why when it is not.

These calls reach `millpond run` and `millpond why`, and do nothing in a program that has neither.
"""

from millpond._native import VERSION as __version__
from millpond._native import stats, step, trim

__all__ = ["__version__", "stats", "step", "trim"]
