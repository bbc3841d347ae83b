"""A package that only comes with another may stop coming, or change under it."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DISTRIBUTIONS = {
    "lazy_loader": "lazy-loader",
    "PIL": "pillow",
    "prometheus_client": "prometheus-client",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_what_the_source_imports_is_what_is_declared_with_a_lower_bound():
    modules = {module for path in (ROOT / "src").rglob("*.py") for module in imported(path)}
    needed = {DISTRIBUTIONS.get(module, module) for module in modules - sys.stdlib_module_names - {"plait"}}
    extras = [lines for extra, lines in PROJECT["optional-dependencies"].items() if extra not in ("dev", "benchmarks")]
    requirements = [line for lines in (PROJECT["dependencies"], *extras) for line in lines if "plait[" not in line]
    # Starlette imports the reader of forms, but leaves it to its users to install.
    assert {re.match(r"[\w-]+", line)[0].lower() for line in requirements} - {"python-multipart"} == needed
    assert [line for line in requirements if ">=" not in line] == []
