import re
import runpy
from pathlib import Path

import pytest

import xpc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
EXAMPLES = {page.name: EXAMPLE.findall(page.read_text(encoding="utf-8")) for page in PAGES}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(EXAMPLES[page]), encoding="utf-8")
    runpy.run_path("example.py")


def test_the_guides_have_examples():
    for page in ("README", "tables", "learners", "queries", "coresets"):
        assert EXAMPLES[f"{page}.md"], page


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.parametrize("name", xpc.__all__)
def test_every_public_name_exists_and_is_in_the_manual(name):
    assert getattr(xpc, name) is not None
    assert re.search(rf"`{name}\b", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
