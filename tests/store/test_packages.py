import subprocess
import sys

import pytest
from corpora import saved_model

import plait


def test_a_packaged_model_is_known_by_name_once_it_is_installed(command, tmp_path, monkeypatch):
    model, site = saved_model("intent-3", tmp_path), tmp_path / "site"
    (tmp_path / "card.md").write_text("# Maps\n", "utf-8")
    wheel = command(
        "package", model, "--name", "my-maps", "-o", "dist", "--card", "card.md", "--licence", "MIT"
    ).strip()
    again = command("package", model, "--name", "my-maps", "--card", "card.md", "--licence", "MIT").strip()
    assert (tmp_path / wheel).read_bytes() == (tmp_path / again).read_bytes()
    with pytest.raises(FileNotFoundError, match="plait-model-my-maps"):
        plait.load("my-maps")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True)
    (site / "plait_model_my_maps/__init__.py").write_text("raise SystemExit('loading ran code')")
    monkeypatch.syspath_prepend(site)
    assert plait.load("my-maps").predict(["to Oslo"]) == plait.load(model).predict(["to Oslo"])
    assert "intent" in command("inspect", "my-maps")
    saved_model("tagger-3", tmp_path).rename("my-maps")
    assert plait.load("my-maps").task == "tagger"


def test_bad_names_versions_and_models_are_refused(command, tmp_path):
    model = saved_model("intent-3", tmp_path)
    assert "small letters" in command("package", model, "--name", "../up", fails=True)
    assert "version" in command("package", model, "--name", "maps", "--version", "one", fails=True)
    model.write_text("no model")
    assert "not a plait model" in command("package", model, "--name", "maps", fails=True)
    assert not list(tmp_path.glob("*.whl"))
