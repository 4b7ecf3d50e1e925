"""Kernels of one line, and a compiler that can be watched and made to fail."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from ckgen.builder import cache
from ckgen.kernels.instances import instance

BODY = """\
{% set number = params.KThreadSliceSize %}
{% if number == 101 %}
#error this one is wrong
{% elif number == 102 %}
// CRASH
{% elif number == 103 %}
{{ no_such_name }}
{% elif number == 104 %}
// STALL
{% endif %}
extern "C" __attribute__((visibility("default"))) int {{ symbol }}() { return {{ number }}; }
"""
COMPILER = """\
#!/bin/sh
source=$(cat)
echo "$source" | grep -c '^extern' >> "$0.log"
[ -e "$0.fault" ] && { cat "$0.fault" >&2; exit 1; }
case "$source" in
    *CRASH*) kill -SEGV $PPID; exit 1;;
    *STALL*) [ -e "$0.stall" ] && { touch "$0.stalled"; sleep 60; };;
esac
echo "$source" | "%s" "$@"
"""
PREAMBLE = """\
import pickle, sys
from ckgen.builder import cache
from ckgen.builder import folder
instances = pickle.load(open(sys.argv[1], "rb"))
"""


class Bench:
    WRONG, CRASH, BAD_TEMPLATE, STALL = 101, 102, 103, 104

    def __init__(self, root):
        self.root, self.templates, self.compiler = root, root / "templates", root / "compiler"
        self.out, self.cache = root / "out", root / "cache"
        self.templates.mkdir()
        (self.templates / "prelude.hip").write_text("// for {{ target.name }}\n")
        (self.templates / "instance.hip").write_text(BODY)
        self.compiler.write_text(COMPILER % (shutil.which("c++") or shutil.which("clang++")))
        self.compiler.chmod(0o755)

    def instances(self, *numbers, op="softmax", **keywords):
        """Each one's entry point returns its number."""
        made = (instance(op, "sweep", "f32", KThreadSliceSize=number, **keywords) for number in numbers)
        return [replace(one, target="cpu-wave64", templates=(self.templates,)) for one in made]

    def compilations(self):
        """The number of instances in each file compiled since the last call."""
        log = self.root / "compiler.log"
        sizes = sorted(map(int, log.read_text().split())) if log.exists() else []
        log.unlink(missing_ok=True)
        return sizes

    def run(self, code, instance):
        path = self.root / f"{os.urandom(8).hex()}.so"
        path.write_bytes(code)
        return ctypes.CDLL(str(path))[instance.symbol]()

    def start(self, program, instances):
        """A program on stdin, with no `__main__` guard, in a process group of its own."""
        path = self.root / f"{os.urandom(8).hex()}.pickle"
        path.write_bytes(pickle.dumps(instances))
        path.with_suffix(".py").write_text(PREAMBLE + program)
        with open(path.with_suffix(".py")) as stdin:
            command = [sys.executable, "-", path]
            return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, start_new_session=True)

    def forget(self):
        """As if this were a new process."""
        cache._by_record.clear()
        cache._by_checksum.clear()

    def files(self, folder):
        return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    monkeypatch.setenv("CXX", str(bench.compiler))
    monkeypatch.setenv("CKGEN_CACHE_DIR", str(bench.cache))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed compiler leaves its files
    bench.forget()
    return bench


@pytest.fixture
def full_disk(monkeypatch):
    """Call it, and files can no longer be put in place."""

    def no_space(*arguments):
        raise OSError(28, os.strerror(28))

    return lambda: monkeypatch.setattr(os, "replace", no_space)
