"""It builds everything anew, which takes minutes."""

from pathlib import Path


def test_the_last_commit_installs_from_its_git_url(scene):
    scene.run("python", "-m", "venv", "fresh")
    scene.run("fresh/bin/pip", "install", f"git+{Path(__file__).parents[1].as_uri()}", timeout=1800)
    program = [
        "fresh/bin/python",
        "-c",
        "import millpond; millpond.step(); print(millpond.stats())",
    ]
    ended = scene.run("fresh/bin/millpond", "why", "fresh/bin/millpond", "run", *program)
    assert "peak_live" in ended.stdout and "and 1 steps, on millpond" in ended.stderr
