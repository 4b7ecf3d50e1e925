import sys
from subprocess import PIPE

from ckgen.system.children import start


def test_a_child_has_the_parent_s_path_and_not_the_current_folder(tmp_path, monkeypatch):
    folder = tmp_path / "it's {a}:földer"
    folder.mkdir()
    (folder / "greeter.py").write_text(
        "import json, os, sys; print(__name__, sys.argv[1], os.environ['WORD'])"
    )
    (tmp_path / "json.py").write_text("raise SystemExit('hidden')")
    monkeypatch.setattr("sys.path", [str(folder), *filter(None, sys.path)])
    monkeypatch.chdir(tmp_path)
    child = start("greeter", "--flag", env={"WORD": "hello"}, stdout=PIPE)
    assert child.communicate()[0] == "__main__ --flag hello\n"
