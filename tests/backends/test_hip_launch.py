"""Runs hip_launch_checks.py through each release of hip-python, against a stand-in for the HIP runtime.

A process holds one runtime and one hip-python for good, so each release gets a pytest of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

CHECKS = Path(__file__).with_name("hip_launch_checks.py")


def test_the_launch_path(stand_in, hip_python_path, tmp_path):
    runtime = tmp_path / "libamdhip64.so"
    runtime.write_bytes(stand_in("hip").read_bytes())
    settings = {"STAND_IN": str(runtime), "CUDA_VISIBLE_DEVICES": ""}
    settings["PYTHONPATH"] = os.pathsep.join(hip_python_path)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", CHECKS]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
