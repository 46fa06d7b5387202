"""millpond's device pool, for wherever pyopencl or arraycontext takes `allocator=`."""

import atexit
import os
from typing import Any

import pyopencl as cl

from millpond import _native

__all__ = ["Pool", "PooledBuffer"]


def _load_pyopencls_library() -> None:
    """Its wheel brings a loader of its own, and the system may have another or none."""
    variable = "OPENCL_DYLIB_PATH"
    before = os.environ.get(variable)
    os.environ[variable] = cl._cl.__file__
    _native.load_opencl()
    del os.environ[variable]
    if before is not None:
        os.environ[variable] = before


_load_pyopencls_library()
atexit.register(_native.stop_releasing)


class PooledBuffer(cl.Buffer):  # type: ignore[misc]
    """It may be larger than was asked for. Its memory returns to the pool when it is dropped."""

    # The pool gives pyopencl's own objects this class, so the layout must be theirs.
    __slots__ = ()
    _lease: Any

    def release(self) -> None:
        super().release()
        del self._lease

    def get_sub_region(self, *args: Any, **kwargs: Any) -> cl.Buffer:
        self._lease.note_dependant()
        return super().get_sub_region(*args, **kwargs)

    def __getitem__(self, span: slice) -> cl.Buffer:
        # pyopencl's would pass on the parent's flags, which a sub-buffer cannot have on a CPU.
        start, stop, step = span.indices(self.size)
        if step != 1:
            raise ValueError("a slice of a buffer cannot have a step")
        return self.get_sub_region(start, max(stop - start, 0))


def _set_image_buffer(descriptor: cl.ImageDescriptor, buffer: cl.MemoryObject | None) -> None:
    """Every image that is made of a buffer passes here. It does not keep Python's object."""
    if isinstance(buffer, PooledBuffer):
        buffer._lease.note_dependant()
    _image_buffer.fset(descriptor, buffer)


_image_buffer = cl.ImageDescriptor.buffer
cl.ImageDescriptor.buffer = _image_buffer.setter(_set_image_buffer)


class Pool(_native.Pool):
    """Device memory under one hard limit, kept close to the peak of what is in use.

    `limit` is bytes, or text such as "8 GiB". Past it, allocating raises `MemoryError`.
    To use its arrays on other queues than `queue`, `register` those first.
    """

    def __new__(cls, queue: cl.CommandQueue, limit: float | str | None = None) -> "Pool":
        _check_is_queue(queue)
        limit = None if limit is None else _native.parse_size(limit)
        return super().__new__(cls, queue, limit, PooledBuffer)

    def __init__(self, queue: cl.CommandQueue, limit: float | str | None = None) -> None:
        self._queues = [queue]

    def register(self, queue: cl.CommandQueue) -> cl.CommandQueue:
        """From now on, memory is reused only after this queue's work on it too. Returns `queue`."""
        _check_is_queue(queue)
        first = self._queues[0]
        if queue.context != first.context:
            raise ValueError("the queue is of another context than the pool")
        if queue not in self._queues:
            self._register(queue)
            self._queues.append(queue)
            stats = self.stats()
            if stats["hits"] or stats["in_flight"]:
                # Until now, memory was handed on while the first queue still had work on it.
                cl.enqueue_barrier(queue, wait_for=[cl.enqueue_marker(first)])
                first.flush()
        return queue

    def allocate(self, size: int) -> PooledBuffer:
        """The same as calling the pool."""
        buffer: PooledBuffer = self(size)
        return buffer

    def free_held(self) -> None:
        """Waits for all work, and releases all that is not live."""
        self.finish()
        self.trim()

    @property
    def active_bytes(self) -> int:
        return self.stats()["live"]

    @property
    def active_blocks(self) -> int:
        return self.stats()["buffers"]

    @property
    def managed_bytes(self) -> int:
        return self.stats()["reserved"]


def _check_is_queue(queue: object) -> None:
    if not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"expected a pyopencl.CommandQueue, and got {type(queue).__name__}")
