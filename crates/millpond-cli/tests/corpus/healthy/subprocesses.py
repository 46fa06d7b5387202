"""A build tool that starts many short programs."""

import subprocess

for _ in range(300):
    subprocess.run(["sh", "-c", "ls / | sort"], capture_output=True, check=True)
