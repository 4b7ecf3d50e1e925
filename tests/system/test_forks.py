"""A child of a fork runs, wherever another thread of its parent was at the time."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading
import numpy as np
import ckgen

x = np.zeros((2, 8), np.float32)
ckgen.softmax(x)
inside, forked = threading.Event(), threading.Event()

def stop_inside(frame, event, _):
    if event == "call" and frame.f_code.co_name == sys.argv[1]:
        inside.set()
        forked.wait()

def work():
    sys.setprofile(stop_inside)
    ckgen.softmax(x, out=np.empty_like(x))
    ckgen.softmax(x.copy())

threading.Thread(target=work, daemon=True).start()
assert inside.wait(60)
if os.fork() == 0:
    signal.alarm(60)
    print(ckgen.softmax(x, out=np.empty_like(x))[0, 0], ckgen.softmax(x)[0, 0], flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("function", ["_pack", "set_count", "terms"])  # The last is a cached property.
def test_a_fork_during_another_thread_s_call(function):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, function], text=True) == "0.125 0.125\n"
