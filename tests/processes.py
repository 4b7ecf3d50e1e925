"""Runs Python, or ckgen's command line, in a process of its own, which must succeed."""

import shlex
import subprocess
import sys


def run(folder, *words):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command(folder, line):
    return run(folder, "-m", "ckgen", *shlex.split(line))
