"""Every Python block of the manual runs, and the manual is whole."""

import re
from pathlib import Path

import pytest

import nbx

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_its_assertions_hold(page):
    source = "\n".join(blocks(page))
    assert "assert " in source
    exec(compile(source, str(page), "exec"), {"__name__": "manual"})


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for link in re.findall(r"\]\(([^)#:]+)[)#]", prose):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_every_public_name_is_documented():
    manual = (ROOT / "docs/api.md").read_text("utf-8")
    for name in nbx.__all__:
        assert getattr(nbx, name).__doc__, name
        assert re.search(rf"\b{name}\b", manual), name


def test_the_architecture_page_shows_the_real_graphs():
    page, space = ROOT / "docs/architecture.md", {}
    exec(blocks(page)[0], space)
    for stage in ("graph", "optimised"):
        assert space["lowered"].as_text(stage) in page.read_text("utf-8")
