import os
from pathlib import Path

import pytest

from ckgen.errors import CkgenError
from ckgen.system.files import write_named


def test_a_link_and_permissions_stay(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    file.chmod(0o640)
    (tmp_path / "link").symlink_to(file)
    write_named(tmp_path / "link", b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o640)
    assert (tmp_path / "link").is_symlink() and len(os.listdir(tmp_path)) == 2


def test_a_full_disk_names_the_file_and_loses_nothing(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, os.strerror(28))

    (tmp_path / "report.json").write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    for path in (tmp_path / "report.json", Path("/dev/full")):
        with pytest.raises(CkgenError, match=f"^{path}: cannot be written: No space left on device$"):
            write_named(path, b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.json", "old")]
