"""Make a run's weights those of a shipped bundle."""

from collections.abc import Mapping
from typing import Any

import torch

from covmonai.engines.supervisor import save_tensors
from covmonai.io.atomic import write_json
from covmonai.workflows.bundle.folder import Bundle, read_json, sha256_of


def set_weights(bundle: Bundle, weights: Mapping[str, torch.Tensor], **facts: Any) -> None:
    """Store the weights as float16, for half the size, and note their hash and the ``facts`` in the metadata."""
    halved = {name: (t.half() if t.is_floating_point() else t).contiguous() for name, t in weights.items()}
    save_tensors(halved, bundle.weights_path)
    metadata = bundle.metadata.updated(**facts | {"weights_sha256": sha256_of(bundle.weights_path)})
    write_json(bundle.config_path("metadata"), metadata.content)


def install(run: Bundle, shipped: Bundle) -> None:
    """Ship a run's weights, with the split that says what they learned from."""
    set_weights(shipped, run.read_weights(), **run.metadata.content["covmonai"])
    split = read_json(run.root / "split.json")
    for part in split["parts"].values():
        part["patients"] = []  # a user's "p01" is somebody else; the scans are known by their voxels
    write_json(shipped.root / "split.json", split)
