"""Rerun the benchmarks, each beside its peer, and put their tables into docs/benchmarks.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from targets import missed

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/benchmarks.md"
SCRIPTS = sorted(path.stem for path in HERE.glob("*.py") if path.stem not in ("harness", "run", "targets"))
TABLE = r"((?:\|.*\n)+(?:\n\*.*\*\n)?)"  # with the line that says how it was measured


def update_page(output):
    """Each table takes the place of the one under its title, if the page has that title."""
    page = PAGE.read_text("utf-8")
    for title, table in re.findall(rf"^## (.*)\n\n{TABLE}", output, re.MULTILINE):
        old = re.search(rf"^## {re.escape(title)}\n(?:[^|#\n].*\n|\n)*{TABLE}", page, re.MULTILINE)
        page = page[: old.start(1)] + table + page[old.end(1) :] if old else page
    PAGE.write_text(page, "utf-8")


def update_missed():
    update_page(missed(PAGE.read_text("utf-8")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of corpora")
    parser.add_argument("--only", nargs="+", default=SCRIPTS, metavar="SCRIPT[:PART]")
    arguments, failed = parser.parse_args(), []
    for script, _, part in (name.partition(":") for name in arguments.only):
        command = [sys.executable, HERE / f"{script}.py", arguments.data, *(["--only", part] if part else [])]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        print(run.stdout, flush=True)
        update_page(run.stdout)
        update_missed()
        if run.returncode:
            failed.append(script)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
