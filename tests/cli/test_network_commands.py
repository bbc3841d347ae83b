import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

RING = "MARKOV 4  2 2 2 2  4  2 0 1  2 1 2  2 2 3  2 3 0" + "  4 5 1 1 10" * 4


@pytest.fixture
def infer(command):
    Path("ring.uai").write_text(RING)
    return lambda *flags, **more: command("infer", "ring.uai", *flags, **more)


@pytest.mark.parametrize(("method", "on"), [("exact", 0.9205), ("bp", 0.9642), ("gibbs", 0.92)])
def test_marginals(infer, command, method, on):
    words = infer("--method", method, "--iterations", 3000).split()
    assert words[:3] == ["MAR", "4", "2"]
    assert_allclose(float(words[4]), on, atol=0.03 if method == "gibbs" else 1e-4)
    assert f"method: {method}" in command.errors


def test_bounds_bracket_the_partition_function(infer):
    lower, true, upper = (
        float(infer("--task", "PR", "--method", m).split()[1]) for m in ("mean-field", "exact", "trw")
    )
    assert lower < true < upper
    assert_allclose(true, math.log10(11_327))


@pytest.mark.parametrize("method", ["exact", "max-product", "dual", "icm"])
def test_the_best_configuration_obeys_evidence(infer, method):
    Path("evidence").write_text("1\n2 0 1 2 1\n")
    assert infer("--task", "MAP", "--method", method, "--evidence", "evidence") == "MAP\n4 1 1 1 1\n"


def test_mpe_is_map_under_its_own_heading(infer):
    assert infer("--task", "mpe") == infer("--task", "MPE", "--method", "dual") == "MPE\n4 1 1 1 1\n"


def test_a_model_too_large_for_exact_inference_is_approximated(command):
    pairs = [f"2 {a} {b}" for a in range(30) for b in range(a)]
    Path("dense.uai").write_text(f"MARKOV 30 {'2 ' * 30} {len(pairs)} {' '.join(pairs)} {'4 1 1 1 1.01 ' * len(pairs)}")
    assert command("infer", "dense.uai").startswith("MAR\n30 2")
    assert "method: bp, converged" in command.errors
    assert command("infer", "dense.uai", "--task", "MAP").split()[2:] == ["1"] * 30
    assert "--memory" in command("infer", "dense.uai", "--method", "exact", fails=True)


def test_questions_with_no_answer_are_refused(infer, command):
    assert "only --task MAP" in infer("--method", "icm", fails=True)
    Path("zero.uai").write_text("MARKOV 1 2 1 1 0 2 1 0")
    Path("evidence").write_text("1 0 1")
    assert "probability zero" in command("infer", "zero.uai", "--evidence", "evidence", fails=True)
    assert command("infer", "zero.uai", "--evidence", "evidence", "--task", "PR") == "PR\n-inf\n"


@pytest.mark.parametrize("method", ["bp", "mean-field", "icm"])
def test_denoising_comes_closer_to_the_clean_image(command, rng, method):
    disc = np.hypot(*np.mgrid[-20:20, -20:20]) < 12
    grey = np.where(disc, 180.0, 70.0)
    for clean, noisy in [(disc, disc ^ (rng.random(disc.shape) < 0.1)), (grey, rng.normal(grey, 15).astype(np.uint8))]:
        Image.fromarray(noisy).save("noisy.png")
        command("denoise", "noisy.png", "out.png", "--method", method)
        restored = np.asarray(Image.open("out.png"))
        assert restored.dtype == noisy.dtype
        assert np.abs(restored * 1.0 - clean).mean() < 0.7 * np.abs(noisy * 1.0 - clean).mean()


def test_uncertainty_lies_along_edges(command, rng):
    half = np.tile(np.arange(40) < 20, (40, 1))
    Image.fromarray(half ^ (rng.random(half.shape) < 0.15)).save("noisy.png")
    command("denoise", "noisy.png", "out.png", "--uncertainty", "doubt.png")
    doubt = np.asarray(Image.open("doubt.png"))
    assert doubt[:, 19:21].mean() > 2 * doubt[:, 5:15].mean()


def test_images_that_cannot_be_restored_are_refused(command):
    Image.new("RGB", (4, 4), "red").save("red.png")
    Path("text.png").write_text("not a picture")
    assert "in colour" in command("denoise", "red.png", "out.png", fails=True)
    assert "not an image" in command("denoise", "text.png", "out.png", fails=True)
    assert "would replace" in command("denoise", "red.png", "red.png", fails=True)
    assert not Path("out.png").exists()
