import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from covmonai.engines import SliceBatchInferer
from covmonai.engines.winograd import WinogradConvolutions
from covmonai.networks.lung_net import LungNet


def passes(layer, x):
    y = layer(x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], y.detach().cos())


def is_ours(y):
    return type(y.grad_fn).__name__ == "_ConvolutionBackward"


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(2, 5), st.integers(64, 70), st.sampled_from([16, 20, 64]), st.sampled_from([16, 44])),
    outputs=st.integers(64, 70),
    padding=st.sampled_from([1, "same"]),
    bias=st.booleans(),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_values_and_gradients_are_pytorchs(shape, outputs, padding, bias, layout):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(shape[1], outputs, 3, padding=padding, bias=bias).to(memory_format=layout)
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    with WinogradConvolutions():
        ours = passes(layer, x)
    assert is_ours(ours[0])
    for found, plain in zip(ours, passes(layer, x), strict=True):
        assert (found - plain).norm() < 2e-5 * plain.norm()


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({"stride": 2}, 32), ({"dilation": 2}, 32), ({"groups": 2}, 32), ({"padding": 0}, 32), ({"kernel_size": 5}, 32),
        ({"padding_mode": "reflect"}, 32), ({"out_channels": 8}, 32), ({}, 30), ({}, 4),
    ],
)  # fmt: skip
def test_other_convolutions_are_left_alone(options, side):
    layer = torch.nn.Conv2d(**{"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1} | options)
    x = torch.randn(2, 128, side, side)
    with WinogradConvolutions():
        y = layer(x)
    assert not is_ours(y)
    assert torch.equal(y, layer(x))


@pytest.mark.parametrize(("capabilities", "expected"), [({}, True), ({"avx512_bf16": True}, False)])
def test_only_a_cpu_without_bfloat16_trains_this_way(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    network, outputs = LungNet(), []
    network.layer1[0].conv1.register_forward_hook(lambda _, __, y: outputs.append(y))
    SliceBatchInferer("float32")(torch.rand(2, 1, 64, 64), network)
    assert is_ours(outputs[0]) == expected
