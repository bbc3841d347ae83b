"""Working with transformers: a folder gives the encoder that it holds, or one line that says why not."""

import json
import re
import shutil
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_encoder import save_tiny_encoder
from torch.testing import assert_close

from plait.errors import InputError
from plait.nn import CRF
from plait.nn.modules import arrays_of, restored
from plait.nn.pretrained import Pretrained
from plait.store.model_file import ModelState

SIZES = {"vocab_size": 99, "d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8}


@pytest.fixture
def folder(tmp_path):
    save_tiny_encoder(tmp_path)
    return tmp_path


def refusal(folder):
    with pytest.raises(InputError) as caught:
        Pretrained.named(str(folder))
    assert str(caught.value).startswith(f"{folder}: ")
    assert str(caught.value).isprintable()
    return str(caught.value)


def edit_weights(folder, change):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors", {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes), "utf-8")


def test_loading_is_silent_and_needs_no_pooler(folder, capfd):
    edit_weights(folder, lambda weights: {name: each for name, each in weights.items() if "pooler" not in name})
    capfd.readouterr()
    assert Pretrained.named(str(folder)).width == 32
    assert capfd.readouterr() == ("", "")
    assert transformers.utils.logging.is_progress_bar_enabled()


def test_a_folder_without_a_tokenizer(folder):
    (folder / "tokenizer.json").unlink()
    edit_json(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    assert "tokenizer" in refusal(folder).removeprefix(str(folder))
    for path in folder.glob("*token*"):
        path.unlink()
    assert "no tokenizer files" in refusal(folder)


def test_a_tokenizer_that_needs_another_package(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text("{}")
    (folder / "merges.txt").touch()
    edit_json(folder / "tokenizer_config.json", tokenizer_class="XLMTokenizer")
    # Early releases of transformers ask for protobuf first, whatever is missing.
    assert re.search("sacremoses|protobuf", refusal(folder))


def test_weights_with_other_names(folder):
    edit_weights(folder, lambda weights: {f"module.inner.{name}": each for name, each in weights.items()})
    assert "37 of 37 are missing" in refusal(folder)


@pytest.mark.parametrize(
    ("change", "example"),
    [({"num_hidden_layers": 3}, "encoder.layer.2."), ({"intermediate_size": 16}, "encoder.layer.0.intermediate")],
)
def test_weights_of_another_configuration(folder, change, example):
    edit_json(folder / "config.json", **change)
    assert f"such as {example}" in refusal(folder)


def test_weights_that_are_cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:5000])
    assert "no encoder can be loaded" in refusal(folder)


def test_the_tokenizer_of_another_model(folder):
    transformers.XLNetModel(transformers.XLNetConfig(**SIZES | {"vocab_size": 9}, n_layer=1)).save_pretrained(folder)
    assert "embeddings for 9" in refusal(folder)


def test_funnel_is_refused(folder):
    transformers.FunnelModel(transformers.FunnelConfig(**SIZES, block_sizes=[1, 1])).save_pretrained(folder)
    assert "funnel cannot serve as an encoder: its layers do not keep a state" in refusal(folder)


@pytest.mark.parametrize(
    "build",
    [
        lambda: transformers.XLNetModel(transformers.XLNetConfig(**SIZES, n_layer=1)),
        lambda: transformers.T5EncoderModel(transformers.T5Config(vocab_size=99, d_model=8, d_ff=8, num_layers=1)),
    ],
    ids=["xlnet", "t5 without its decoder"],
)
def test_other_architectures_work_and_load_again(folder, build):
    build().save_pretrained(folder)
    encoder, words = Pretrained.named(str(folder)).eval(), ["the", "dog"]
    shutil.rmtree(folder)
    loaded = restored(lambda: Pretrained(encoder.settings), ModelState("", {}, arrays_of(encoder))).cpu()
    assert_close(loaded([words, words * 3])[0], encoder([words])[0])


class BertWithCRF(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert, self.crf = transformers.BertModel(config), CRF(5)
        self.post_init()


def test_a_crf_inside_a_pretrained_model_is_initialised_or_loaded(folder):
    model = BertWithCRF.from_pretrained(folder)
    for parameter in model.crf.parameters():
        assert type(parameter) is torch.nn.Parameter
        assert parameter.requires_grad
        assert 1e-3 < parameter.abs().max() <= 0.1
    model.crf.transitions.data[0, 1] = -1e4
    model.save_pretrained(folder / "tuned")
    assert_close(BertWithCRF.from_pretrained(folder / "tuned").crf.state_dict(), model.crf.state_dict())
