import torch
from torch import nn

from covmonai.engines.averaging import WeightAverage


def test_trained_layers_are_averaged_and_frozen_ones_are_not_copied():
    frozen, trained = nn.BatchNorm1d(2).requires_grad_(False).eval(), nn.BatchNorm1d(2)
    average = WeightAverage(nn.Sequential(frozen, trained), decay=0.5)
    trained.weight.data.fill_(3)
    trained.running_mean.fill_(4)
    average.update(step=1000)
    with average.applied():
        assert (trained.weight.tolist(), trained.running_mean.tolist()) == ([2, 2], [2, 2])
    assert trained.weight.tolist() == [3, 3]
    assert len(average.tensors) == 8  # a checkpoint holds them all
    assert average.tensors[0].data_ptr() == frozen.weight.data_ptr()
    assert torch.equal(frozen.weight, torch.ones(2))
