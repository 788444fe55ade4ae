"""Build a network without drawing the random weights that trained ones are about to replace."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import init
from torch.overrides import TorchFunctionMode

_DRAWS = (init.kaiming_uniform_, init.normal_, init.uniform_, torch.Tensor.normal_, torch.Tensor.uniform_)


class Uninitialised(TorchFunctionMode):
    """Within the block, parameters keep whatever their memory held. For 100 M of them that saves over a second."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and isinstance(tensor := args[0] if args else kwargs["tensor"], torch.nn.Parameter):
            return tensor
        return func(*args, **kwargs)
