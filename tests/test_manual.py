import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import plait

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [each for each in sorted((ROOT / "src").rglob("*.py")) if ">>>" in each.read_text("utf-8")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_run(page, command):
    """The tutorial on rules has its file written and its commands run too."""
    text, names = page.read_text("utf-8"), {}
    is_tutorial = page.name == "knowledge.md"
    for language, block in re.findall(r"```(python|yaml|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif is_tutorial and language == "yaml":
            Path("rules.yml").write_text(block, "utf-8")
        elif is_tutorial:
            for line in block.splitlines():
                command(*line.split()[1:])
    assert names


@pytest.mark.parametrize("source", WITH_EXAMPLES, ids=lambda source: f"{source.parent.name}/{source.stem}")
def test_the_docstrings_examples_run(source):
    module = importlib.import_module(".".join(source.relative_to(ROOT / "src").with_suffix("").parts))
    failed, tried = doctest.testmod(module, extraglobs={"np": np, "plait": plait})
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub("```(?s:.*?)```|`.*?`", "", page.read_text("utf-8"))
    ):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_the_scripts_run(script, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [script.name, str(tmp_path / "picture.svg")])
    names = runpy.run_path(str(script), run_name="__main__")
    assert names.get("accuracy", 0) > 0.95 or (tmp_path / "picture.svg").exists()
