import inspect
import re
import warnings
from pathlib import Path

import pytest

import boltzsim as bs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def signature(name):
    full = inspect.signature(getattr(bs, name))
    bare = [parameter.replace(annotation=parameter.empty) for parameter in full.parameters.values()]
    return f"`{name}{inspect.Signature(bare)}`".replace("seed=None, threads=None, progress=None", "…")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    with warnings.catch_warnings(action="ignore"):
        for example in examples(page):
            exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("name", [name for name in bs.__all__ if not name.endswith(("Error", "Warning"))])
def test_the_api_page_has_each_signature(name):
    assert signature(name) in (ROOT / "docs/api.md").read_text()
