"""Each shortcut of the lung network against the plain network."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from covmonai import Predictor
from covmonai.data.phantoms import make_phantom
from covmonai.engines import fast_lung_net
from covmonai.engines.fast_lung_net import NOTHING, FastLungNet, near_lungs
from covmonai.engines.folded import has_int8
from covmonai.io import Kind, Scan
from covmonai.networks import LungNet


@pytest.fixture(scope="module")
def scan():
    phantom = make_phantom(3, (128, 128, 24), involvement=0.2)
    return Scan(phantom.hu, phantom.affine, Kind.VOLUME)


@pytest.fixture(scope="module")
def plain():
    predictor = Predictor.load(device="cpu", precision="float32")
    predictor.fast_network = None
    return predictor


def test_folding_gives_the_networks_own_logits():
    torch.manual_seed(0)
    network, slices = LungNet(), torch.rand(3, 1, 32, 48)
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.data.uniform_(*(0.5, 1.5) if name.endswith("weight") else (-0.5, 0.5))
    network(slices)  # moves batch norm's statistics off their defaults
    with torch.no_grad():
        folded, expected = FastLungNet(network, "float32").in_floats(slices), network.eval()(slices)
    torch.testing.assert_close(folded, expected, atol=1e-4, rtol=1e-4)


def test_the_default_gives_the_masks_and_the_percent_of_the_plain_network(scan, plain):
    fast = Predictor.load(device="cpu")
    found, expected = fast(scan), plain(scan)
    for name, least in (("lungs", 0.995), ("lesions", 0.97)):
        a, b = (getattr(prediction, name) > 0 for prediction in (found, expected))
        assert 2 * (a & b).sum() >= least * (a.sum() + b.sum()) > 0
    assert found.measures["percent"] == pytest.approx(expected.measures["percent"], abs=0.3)
    if has_int8(fast.device):
        assert fast.fast_network.calibrated(fast.prepare(scan)["image"].transpose(0, 1))


@pytest.mark.parametrize("capabilities", [torch.cpu.get_capabilities(), {"avx2": True}], ids=["this CPU", "AVX2"])
def test_int8_gives_back_what_rounding_takes_at_the_outlines(plain, monkeypatch, capabilities):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    phantom = make_phantom(4, (128, 128, 24), involvement=0.2)
    slices = plain.prepare(Scan(phantom.hu, phantom.affine, Kind.VOLUME))["image"].transpose(0, 1)
    fast, samples = FastLungNet(plain.network), fast_lung_net._samples(slices)
    exact, rounded = fast.in_floats(samples)[:, 0], fast.calibrated(slices)(samples)[:, 0]
    assert abs((rounded - exact)[exact.abs() < 2].mean()) < 0.02


def test_a_scan_on_which_int8_strays_is_run_in_floating_point(scan, plain, monkeypatch):
    monkeypatch.setattr(fast_lung_net, "_MOST_INT8_ERROR", 0)
    fast, slices = FastLungNet(plain.network), plain.prepare(scan)["image"][..., ::2, ::2]
    assert torch.equal(fast(slices), near_lungs(fast.in_floats, slices.transpose(0, 1)))


@given(st.integers(1, 40), st.integers(0, 39), st.integers(4, 20), st.sampled_from([1, 2]))
def test_slices_are_skipped_only_away_from_lung_and_effusion(depth, start, length, channel):
    logits = torch.full((depth, 3, 2, 2), -5.0)
    logits[start : start + length, channel] = 5
    found = near_lungs(lambda slices: slices, logits).transpose(0, 1)
    skipped = (found == NOTHING).flatten(1).all(1).numpy()
    assert torch.equal(found[~skipped], logits[~skipped])
    if start < depth:
        assert not skipped[max(start - 1, 0) : start + length + 1].any()
        assert np.count_nonzero(~skipped) <= length + 8 + depth // 4
    else:
        assert not skipped.any()
