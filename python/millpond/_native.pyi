from typing import Any, TypedDict, type_check_only

from typing_extensions import Self

__all__ = ["VERSION", "Pool", "ask", "format_size", "has_watcher", "load_opencl", "parse_size"]
__all__ += ["section", "stats", "step", "stop_releasing", "trim"]

VERSION: str

@type_check_only
class HeapStats(TypedDict):
    live: int
    peak_live: int
    large: int
    small: int
    cached: int
    reused: int
    moved: int
    released: int
    limit: int

@type_check_only
class PoolStats(TypedDict):
    limit: int
    reserved: int
    live: int
    cached: int
    in_flight: int
    peak_live: int
    peak_reserved: int
    buffers: int
    hits: int
    misses: int
    waits: int

def stats() -> HeapStats | None:
    """The figures of the heap of `millpond run`, in bytes. Without that, None."""

def trim() -> int:
    """Returns the freed memory that `millpond run` keeps, and says how many bytes that was."""

def step(label: object = None) -> None:
    """Marks one step of the program's loop, so that `millpond why` gives growth in bytes a step."""

def parse_size(size: float | str) -> int: ...
def format_size(bytes: int) -> str: ...
def has_watcher() -> bool: ...
def section(name: bytes, exact: bool) -> None: ...
def ask(question: str) -> str: ...
def load_opencl() -> None: ...
def stop_releasing() -> None: ...

class Pool:
    def __new__(cls, queue: object, limit: int | None, buffer_class: type) -> Self: ...
    def __call__(self, size: int) -> Any: ...
    def _register(self, queue: object) -> None: ...
    def trim(self) -> int:
        """Releases the cached buffers that no work is using, and says how many bytes that was."""

    def finish(self) -> None:
        """Waits for the work of all its queues."""

    def stats(self) -> PoolStats:
        """The pool's figures. Sizes are bytes."""
