import re

import pytest

import millpond


def test_without_millpond_the_calls_do_nothing():
    assert (millpond.stats(), millpond.trim()) == (None, 0)
    for label in (None, "train", 7, "\udc80", "é" * 100):
        assert millpond.step(label) is None


def test_stats_and_trim_reach_the_preloaded_heap(scene):
    program = """
        import millpond
        block = bytearray(100 << 20)
        assert 100 << 20 <= millpond.stats()["large"] < 110 << 20
        del block
        stats = millpond.stats()
        assert stats["peak_live"] >= 100 << 20 > stats["live"] and stats["limit"] == 1 << 30
        assert stats["cached"] >= 100 << 20 and millpond.trim() >= 100 << 20
        assert millpond.stats()["cached"] == 0
    """
    scene.python(program, under=["millpond", "run", "--limit", "1G"])


def test_why_and_check_speak_in_bytes_a_step(scene):
    program = """
        import time, millpond
        kept = []
        for _ in range(1500):
            kept.append(bytearray(20 << 10))
            millpond.step(label="train")
            time.sleep(0.002)
    """
    said = scene.python(program, under=["millpond", "check"], status=1).stderr
    each = re.search(r"broken: It grows by \S+ \S+ \((\S+) KiB a step\)", said)
    assert each and float(each[1]) == pytest.approx(20, rel=0.2), said
    verdict = scene.verdict()
    assert verdict["totals"]["steps"] == 1500
    assert verdict["findings"][0]["bytes_per_step"] == pytest.approx(20 << 10, rel=0.2)
