from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchcrf
from oracle import all_states
from torch.testing import assert_close

from plait.data.spans import SCHEMES, read_spans, write_tags
from plait.nn import CRF

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture
def crf():
    torch.manual_seed(0)
    layer = CRF(3, batch_first=True).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def emissions_of(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_it_replaces_pytorch_crf(batch_first, reduction, device):
    torch.manual_seed(0)
    ours, theirs = CRF(4, batch_first).to(device), torchcrf.CRF(4, batch_first).to(device)
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.randn(3, 5, 4), torch.randint(4, (3, 5)), torch.arange(5) < torch.tensor([[5], [1], [3]])
    emissions, tags, mask = ((each if batch_first else each.transpose(0, 1)).to(device) for each in inputs)
    emissions.requires_grad_()
    values = [layer(emissions, tags, mask, reduction) for layer in (ours, theirs)]
    assert_close(*values)
    assert_close(
        *(
            torch.autograd.grad(each.exp().sum(), [emissions, *layer.parameters()])
            for each, layer in zip(values, (ours, theirs))
        )
    )
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask)
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("mask", [[1, 0, 1], [0, 1, 1], [0, 0, 0], [0, 0, 1]])
def test_masked_positions_are_as_if_deleted(crf, mask):
    mask, emissions, tags = torch.tensor([mask]), emissions_of(1, 3, 3), torch.tensor([[2, 0, 1]])
    kept = mask[0].bool()
    spoilt, ignored = emissions.where(kept[:, None], np.nan), tags.where(kept, -100)
    expected = crf(emissions[:, kept], tags[:, kept])
    for value in (crf(spoilt, ignored, mask), crf(spoilt, ignored), crf(spoilt, tags.where(kept, 99), mask.float())):
        assert_close(value, expected)
        assert_close(
            *(
                torch.autograd.grad(each, [emissions, *crf.parameters()], retain_graph=True)
                for each in (value, expected)
            )
        )
    assert crf.decode(spoilt, mask) == crf.decode(emissions[:, kept])
    assert_close(crf.marginals(spoilt, mask)[:, kept], crf.marginals(emissions[:, kept]))
    assert not crf.marginals(spoilt, mask)[:, ~kept].any()


def test_against_enumeration(crf):
    emissions, paths = emissions_of(1, 4, 3), torch.tensor(list(all_states(3, 3, 3, 3)))
    logs = crf(emissions.expand(len(paths), 4, 3), paths, reduction="none")
    assert_close(logs.logsumexp(0).item(), 0.0)
    assert_close(crf.marginals(emissions)[0], torch.einsum("p,ptk->tk", logs.exp(), torch.eye(3).double()[paths]))
    (best,) = crf.n_best(emissions, 5)
    assert [tags for tags, _ in best] == paths[logs.topk(5).indices].tolist()
    assert_close([each for _, each in best], logs.topk(5).values.tolist())

    tags = torch.tensor([[2, -1, 0, 1]])
    fits = (paths == tags) | (tags < 0)
    assert_close(crf(emissions, tags), logs[fits.all(1)].logsumexp(0))
    sets = torch.tensor([[[1, 1, 0], [1, 1, 1], [0, 0, 1], [1, 0, 1]]]).bool()
    assert_close(crf(emissions, sets), logs[sets[0, range(4), paths].all(1)].logsumexp(0))
    prefixes = torch.stack([logs[fits[:, :end].all(1)].logsumexp(0) for end in range(5)])
    weights = torch.tensor([[0.5, 2.0, 0.0, 1.0]]).double()
    assert_close(crf(emissions, tags, weights=weights), prefixes.diff() @ weights[0])
    assert_close(crf(emissions, tags, weights=torch.tensor([3.0])), 3 * crf(emissions, tags))
    assert torch.autograd.gradcheck(lambda each: crf(each, tags, weights=weights), emissions)


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "IOB2", "IOE2", "BIOES", "BILOU"])
def test_constraints_allow_exactly_the_valid_sequences(scheme):
    labels = ["O", *sorted({f"{prefix}-{kind}" for prefix in SCHEMES[scheme] if prefix for kind in "XY"})]
    crf = CRF(len(labels), True, labels, scheme)
    emissions = torch.randn(1, 3, len(labels), requires_grad=True)
    found = {tuple(labels[tag] for tag in tags) for tags, _ in crf.n_best(emissions, 1000)[0]}
    every = ([labels[tag] for tag in tags] for tags in all_states(*[len(labels)] * 3))
    assert found == {tuple(tags) for tags in every if write_tags(read_spans(tags), 3, SCHEMES[scheme]) == tags}
    crf(emissions, torch.zeros(1, 3, dtype=torch.long)).backward()
    assert all(each.grad.isfinite().all() for each in (emissions, *crf.parameters()))
    assert crf.state_dict().keys() == torchcrf.CRF(1).state_dict().keys()


def test_threads_share_one_layer(crf):
    batches = [torch.randn(4, 20, 3) for _ in range(32)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(crf.decode, batches)) == list(map(crf.decode, batches))


def test_bad_arguments(crf):
    emissions, tags = emissions_of(1, 2, 3), torch.zeros(1, 2, dtype=torch.long)
    for call, complaint in [
        (lambda: crf(emissions, tags + 3), "from 0 to 2"),
        (lambda: crf(emissions, tags.T), "tags must have shape"),
        (lambda: crf(emissions[..., :2], tags), "last of size 3"),
        (lambda: crf(emissions, tags, reduction="all"), "invalid reduction"),
        (lambda: CRF(2, labels=["NOUN", "VERB"]), "not span tags"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()


def test_whole_tags_have_first_and_second_derivatives_for_each_sentence(crf):
    emissions, tags = torch.randn(3, 4, 3, dtype=torch.float64, requires_grad=True), torch.randint(3, (3, 4))
    mask, names = torch.arange(4) < torch.tensor([[4], [2], [0]]), list(dict(crf.named_parameters()))

    def likelihoods(emissions, *parameters):
        return torch.func.functional_call(crf, dict(zip(names, parameters)), (emissions, tags, mask, "none"))

    assert torch.autograd.gradcheck(likelihoods, (emissions, *crf.parameters()))
    assert torch.autograd.gradgradcheck(likelihoods, (emissions, *crf.parameters()))
    tags[0, 1] = -1
    assert torch.autograd.gradgradcheck(likelihoods, (emissions, *crf.parameters()))
