"""A running average of a network's weights, which usually beats the last step's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """An exponential average of the weights and batch-norm statistics that forgets the first steps quickly."""

    def __init__(self, network: torch.nn.Module, decay: float) -> None:
        self.decay = decay
        frozen = {id(tensor) for layer in network.modules() if _is_frozen(layer) for tensor in _tensors_of(layer)}
        stored = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
        # A frozen tensor is its own average. Updating CO-IRv2's would take three times as long as the step.
        self.tensors = [tensor.detach() if id(tensor) in frozen else tensor.detach().clone() for tensor in stored]
        self._live = [tensor.detach() for tensor in stored if id(tensor) not in frozen]
        self._averaged = [mean for mean, tensor in zip(self.tensors, stored, strict=True) if id(tensor) not in frozen]

    def update(self, step: int) -> None:
        """Take in the network's weights after its step number ``step``, counted from 1."""
        get_ema_multi_avg_fn(min(self.decay, (step - 1) / (9 + step)))(self._averaged, self._live, None)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the network the averaged weights for a while. They are copied in place, so a CUDA graph stays valid."""
        trained = [tensor.clone() for tensor in self._live]
        copy_all(self._live, self._averaged)
        try:
            yield
        finally:
            copy_all(self._live, trained)


def _is_frozen(layer: torch.nn.Module) -> bool:
    weights = list(layer.parameters(recurse=False))
    return bool(weights) and not layer.training and not any(weight.requires_grad for weight in weights)


def _tensors_of(layer: torch.nn.Module) -> list[torch.Tensor]:
    return [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]


def copy_all(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """Copy each tensor in place."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
