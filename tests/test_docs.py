"""The manual's `python` blocks run, and its links lead somewhere. A `py` block is a fragment."""

import re
from pathlib import Path

import pytest

import ckgen
from benchmarks import publish
from ckgen.operators.builtin_functors import BUILT_IN
from tests.operators.harness import CPU
from tests.processes import command, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """Each block's code, moved down to its own line of the page."""
    text = page.read_text()
    return ["\n" * text.count("\n", 0, m.start(2)) + m[2] for m in FENCED.finditer(text) if m[1] == language]


def prose(page):
    return FENCED.sub("", page.read_text())


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_code(page, tmp_path, monkeypatch, forget_definitions):
    monkeypatch.chdir(tmp_path)
    for name in "examples", "instances.yaml", "workloads.yaml":
        (tmp_path / name).symlink_to(ROOT / name)
    names = {"__name__": "__main__"}
    try:
        for code in blocks(page, "python"):
            exec(compile(code, page, "exec"), names)
    finally:
        ckgen.use(None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists():
            broken.append(link)
        elif anchor and target.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            if anchor not in (re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings):
                broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_published_tables_are_those_of_the_reports(page):
    assert "<!--" in page.read_text()
    assert page.read_text() == publish.printed(page), "run python -m benchmarks.publish"


def test_every_public_name_and_functor_is_in_the_manual():
    """A name counts only in code, and one of ckgen's only after `ckgen.` or at the start of a span."""
    spans = [span for page in PAGES for span in re.findall(r"`([^`\n]+)`", prose(page))]
    assert not {*BUILT_IN} - set(re.findall(r"\w+", " ".join(spans)))
    qualified = re.findall(r"ckgen\.(\w+)", "".join(page.read_text() for page in PAGES))
    assert not {*ckgen.__all__} - {*qualified, *(re.match(r"\w*", span)[0] for span in spans)}


def test_the_first_pages_formula_is_recorded_tuned_built_and_run_with_no_compiler(tmp_path, monkeypatch):
    """Only the weight needs a gradient there, so the backward pass writes no full-size tensor."""
    program = blocks(ROOT / "docs/start.md", "python")[-1]
    with monkeypatch.context() as recording:
        recording.setenv("CKGEN_RECORD", "met.yaml")
        run(tmp_path, "-c", program)
    command(tmp_path, f"tune met.yaml --target {CPU} --out tuning.yaml")
    command(tmp_path, f"build --for met.yaml --target {CPU}")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CKGEN_CACHE_DIR", str(tmp_path / "empty"))
    run(tmp_path, "-c", 'import ckgen; ckgen.use(ckgen.Registry.load("build"))' + program)
    assert not list(tmp_path.glob("empty/compiled/*"))
