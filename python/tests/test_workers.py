"""Workers that send large arrays back, and keep what they should not."""

from textwrap import dedent

import pytest

WORK = """\
import sys, time, numpy as np
kept = []
def work(number):
    kept.append(np.ones(150_000))
    time.sleep(0.03)
    return np.arange(400_000 + number * 379_190 % 900_000) * number
def check(results):
    for number, result in zip(range(STEPS), results, strict=True):
        assert np.array_equal(result, np.arange(400_000 + number * 379_190 % 900_000) * number)
STEPS = int(sys.argv[1])
"""
POOL = """
    import multiprocessing
    if __name__ == "__main__":
        with multiprocessing.get_context("{}").Pool(2) as pool:
            check(pool.imap(work, range(STEPS)))
"""
LAUNCHERS = {
    **{method: POOL.format(method) for method in ("fork", "forkserver", "spawn")},
    "DataLoader": """
        import torch
        def load(number):
            return torch.from_numpy(work(number))
        check(torch.utils.data.DataLoader(range(STEPS), None, num_workers=2, collate_fn=load))
    """,
    "Dask": """
        from distributed import Client
        if __name__ == "__main__":
            import program
            local = dict(host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None)
            with Client(n_workers=2, threads_per_worker=1, **local) as client:
                check(client.submit(program.work, number).result() for number in range(STEPS))
    """,
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_results_are_right_and_the_workers_leak_is_found(scene, launcher):
    program = scene.write("program.py", WORK + dedent(LAUNCHERS[launcher]))
    scene.run("millpond", "run", "python", program, "20")
    scene.run("millpond", "why", "python", program, "200" if launcher != "Dask" else "100")
    verdict = scene.verdict()
    first = verdict["findings"][0]
    assert (first["cause"], first["stack"][0]["line"]) == ("growth", 4), verdict
    assert verdict["processes"] >= 3
