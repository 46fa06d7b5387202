import itertools
import threading
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from millpond.opencl import Pool

MIB = 1 << 20
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
START = """
import atexit, os, sys, threading, time, numpy as np, pyopencl as cl, pyopencl.array as cl_array
from millpond.opencl import Pool
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
pool = Pool(queue)
array = cl_array.zeros(queue, 1 << 20, np.float32, allocator=pool) + 1
"""


@pytest.fixture(scope="module")
def context():
    return cl.Context(cl.get_platforms()[0].get_devices()[:1])


@pytest.fixture
def queue(context):
    return cl.CommandQueue(context)


@contextmanager
def stalled(queue):
    """Nothing that is enqueued within can run before the end."""
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        yield
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


def fill(queue, buffer, value, size=MIB):
    return cl.enqueue_fill_buffer(queue, buffer, np.uint8(value), 0, size)


def contents(queue, buffer, size=MIB):
    cl.enqueue_copy(queue, host := np.empty(size, np.uint8), buffer)
    return set(np.unique(host))


def test_arrays_of_changing_size_are_right_and_memory_follows_the_live_peak(queue):
    pool, random = Pool(queue), np.random.default_rng(0)
    for size in [1, 7, *random.integers(1000, 2_000_000, 30)]:
        host = random.integers(0, 100, size, dtype=np.int32)
        array = cl_array.to_device(queue, host, allocator=pool)
        assert cl_array.sum((array * 2 + 1)[size // 2 :]).get() == (host * 2 + 1)[size // 2 :].sum()
    stats = pool.stats()
    assert stats["peak_reserved"] <= 1.25 * stats["peak_live"] and stats["hits"] > 0
    del array
    pool.free_held()
    assert (pool.active_blocks, pool.active_bytes, pool.managed_bytes) == (0, 0, 0)


def test_arraycontext_takes_it(queue):
    from arraycontext import PyOpenCLArrayContext

    pool = Pool(queue)
    actx = PyOpenCLArrayContext(queue, allocator=pool)
    array = actx.thaw(actx.freeze(actx.from_numpy(np.arange(1000.0)) * 2))
    assert np.array_equal(actx.to_numpy(array + 1), np.arange(1000.0) * 2 + 1)
    assert pool.active_bytes == 8000


def test_one_queue_reuses_at_once(queue):
    pool = Pool(queue)
    with stalled(queue):
        for _ in range(100):
            fill(queue, pool(MIB), 1)
    assert pool.stats()["misses"] == 1


@pytest.mark.parametrize("late", [False, True])
def test_a_dropped_buffer_is_not_reused_under_another_queues_work(queue, late):
    pool, other = Pool(queue), cl.CommandQueue(queue.context)
    first = pool(MIB) if late else None
    pool.register(other)
    with stalled(other):
        fill(other, first or pool(MIB), 1)
        del first
        fill(queue, second := pool(MIB), 2).wait()
    other.finish()
    assert contents(queue, second) == {2}


def test_a_late_queue_follows_the_work_of_a_buffers_last_owner(queue):
    pool, other = Pool(queue), cl.CommandQueue(queue.context)
    with stalled(queue):
        fill(queue, pool(MIB), 1)
        second = pool(MIB)
        fill(pool.register(other), second, 2)
        other.flush()
        threading.Event().wait(0.2)
    queue.finish()
    assert contents(other, second) == {2}


def test_an_out_of_order_queue_reuses_only_after_its_work(context):
    queue = cl.CommandQueue(context, properties=OUT_OF_ORDER)
    pool, gate = Pool(queue), cl.UserEvent(context)
    cl.enqueue_fill_buffer(queue, pool(MIB), np.uint8(1), 0, MIB, wait_for=[gate])
    second = pool(MIB)
    gate.set_status(cl.command_execution_status.COMPLETE)
    fill(queue, second, 2)
    queue.finish()
    assert contents(queue, second) == {2} and pool.stats()["misses"] == 2


def test_several_queues_still_reuse(queue):
    pool = Pool(queue)
    queues = [queue, pool.register(cl.CommandQueue(queue.context))]
    for _, each in zip(range(500), itertools.cycle(queues)):
        fill(each, pool(MIB), 1).wait()
    assert pool.stats()["peak_reserved"] <= 16 * MIB


def test_a_mapping_a_part_or_an_image_keeps_its_memory(queue):
    pool = Pool(queue)
    mapped = (cl_array.zeros(queue, MIB, np.uint8, allocator=pool) + 1).map_to_host()
    whole = pool(MIB)
    fill(queue, whole, 2).wait()
    parts = [whole[:4096], whole.get_sub_region(4096, 4096)]
    fill(queue, pixels := pool(MIB), 4).wait()
    kind = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
    image = cl.create_image(queue.context, cl.mem_flags.READ_WRITE, kind, (64,), buffer=pixels)
    del whole, pixels
    for other in (others := [pool(MIB) for _ in range(4)]):
        fill(queue, other, 3).wait()
    assert set(mapped) == {1} and [contents(queue, part, 4096) for part in parts] == [{2}, {2}]
    # enqueue_copy does not know this kind of image.
    cl._cl._enqueue_read_image(queue, image, (0,), (64,), host := np.empty(256, np.uint8))
    assert set(host) == {4}
    del mapped, parts, other
    others.pop().release()
    queue.finish()
    assert pool.active_blocks == 3


def test_past_the_limit_it_raises_with_the_numbers_and_goes_on(queue):
    pool = Pool(queue, limit=" 10 mb")
    kept, cycle = pool(6 * MIB), [pool(3 * MIB)]
    with pytest.raises(MemoryError, match="refused 5.0 MiB: .* 9.0 MiB live.* budget of 10.0 MiB"):
        pool(5 * MIB)
    cycle.append(cycle)
    del cycle
    assert pool(4 * MIB).size + kept.size == 10 * MIB


def test_a_large_freed_buffer_does_not_take_up_the_limit(queue):
    pool = Pool(queue, limit=100 * MIB)
    pool(80 * MIB)
    assert [pool(40 * MIB), pool(40 * MIB)] and pool.stats()["peak_live"] == 80 * MIB


def test_other_threads_run_while_it_waits(queue):
    pool, gate = Pool(queue, limit=10 * MIB), cl.UserEvent(queue.context)
    cl.enqueue_fill_buffer(queue, pool(3 * MIB), np.uint8(1), 0, MIB, wait_for=[gate])
    threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    assert pool(9 * MIB).size >= 9 * MIB and pool.stats()["waits"] == 1


def test_dropping_it_waits_for_no_work(queue):
    with stalled(queue):
        pool = Pool(queue)
        fill(queue, source := pool(MIB), 7)
        cl.enqueue_copy(queue, copy := cl.Buffer(queue.context, 0, MIB), source)
        del pool, source
    assert contents(queue, copy) == {7}


def test_bad_arguments_are_named(queue):
    elsewhere = cl.CommandQueue(cl.Context([queue.device]))
    for error, words, call in [
        (TypeError, "CommandQueue, and got Context", lambda: Pool(queue.context)),
        (ValueError, "'lots'", lambda: Pool(queue, "lots")),
        (ValueError, "-1", lambda: Pool(queue, -1)),
        (ValueError, "-5 bytes", lambda: Pool(queue)(-5)),
        (MemoryError, "refused", lambda: Pool(queue)(1 << 60)),
        (ValueError, "another context", lambda: Pool(queue).register(elsewhere)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert Pool(queue, 2e9).stats()["limit"] == 2e9 and Pool(queue)(np.int64(0)).size > 0


@pytest.mark.parametrize(
    "end",
    [
        *(
            f"del {', '.join(order)}"
            for order in itertools.permutations(["queue", "pool", "array"])
        ),
        "buffer = pool(99); del pool, array, queue",
        "pool.cycle = sys.kept = [pool, array, array.map_to_host()]",
        "atexit.register(lambda: (array + 1).get())",
        "cl.enqueue_barrier(queue, wait_for=[gate := cl.UserEvent(queue.context)]); pool(5)",
        "def churn():\n    while True: pool(int(time.time() * 1e6 % 1e6))\n"
        "threading.Thread(target=churn, daemon=True).start(); time.sleep(0.2)",
    ],
)
def test_it_survives_shutdown(scene, end):
    assert scene.python(f"{START}queue.finish()\n{end}").stderr == ""


def test_a_forked_child_is_refused_and_exits(scene):
    end = "if os.fork(): sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))\ndel array\npool(5)"
    assert "before a fork" in scene.python(f"{START}queue.finish()\n{end}", status=1).stderr


def test_why_sees_it(scene):
    scene.python(f"{START}time.sleep(0.5)", under=["millpond", "why"])
    assert scene.verdict()["pools"][0]["reserved"] >= 8 * MIB
