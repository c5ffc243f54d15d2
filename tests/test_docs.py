"""The docs' quick examples run. Blocks marked `text` or `py` are slow, or are fragments."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "tutorial",
        "getting-started",
        "your-environment",
        "sweeps",
        "stable-baselines",
        "extending",
        "stored-data",
        "datasets",
    ],
)
def test_examples(cli, monkeypatch, page):
    Path("examples").symlink_to(ROOT / "examples")
    page = f"docs/{page}.md"
    for name, code in re.findall(
        r"```python (\S+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL
    ):
        Path(name).write_text(code)
        monkeypatch.syspath_prepend(Path.cwd())
    commands = "".join(blocks(page, "sh")).splitlines()
    assert commands or blocks(page, "python")
    assert [cli(*shlex.split(command)[1:])[0] for command in commands] == [0] * len(commands)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not heading or heading in anchors(target)


def test_the_api_page_is_current():
    page = runpy.run_path(ROOT / "docs/make_api.py")["page"]()
    assert (ROOT / "docs/api.md").read_text() == page, "run make docs"
