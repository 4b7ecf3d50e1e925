"""The names that ROCm's code object manager gives its chips."""

from types import SimpleNamespace

from ckgen.backends import comgr

NAMES = {
    "gfx942": b"amdgcn-amd-amdhsa--gfx942",
    "gfx950": b"amdgcn-amd-amdhsa-unknown-gfx950",
    "gfx11-generic": b"amdgcn-amd-amdhsa-unknown-gfx11-generic",
}


def test_a_chip_is_known_under_the_old_triple_and_the_current_one(monkeypatch):
    def get_count(count):
        count._obj.value = len(NAMES)

    def get_name(index, name):
        name._obj.value = list(NAMES.values())[index.value]

    library = SimpleNamespace(amd_comgr_get_isa_count=get_count, amd_comgr_get_isa_name=get_name)
    monkeypatch.setattr(comgr, "_library", lambda: library)
    assert comgr.targets.__wrapped__() == NAMES
