"""A frozen backbone's features, computed once for all epochs, folds and optimisers."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from tqdm import tqdm

from covmonai import __version__
from covmonai.data.cache import ArrayCache
from covmonai.data.records import RecordFile
from covmonai.data.store import Slices, SliceStore
from covmonai.engines.devices import in_fast_layout, number_type
from covmonai.engines.memory import reusing_memory
from covmonai.networks.coirv2 import CoIrv2

_IMAGES_AT_ONCE = {"cpu": 20, "cuda": 160}


class Embedder:
    """Runs `CoIrv2.embed` through the disk cache, which knows an image by its pixels and a backbone by its weights."""

    def __init__(self, network: CoIrv2, inferer: Inferer, device: torch.device | str) -> None:
        self.device, self.inferer, self.cache = torch.device(device), inferer, ArrayCache()
        self.at_once = _IMAGES_AT_ONCE.get(self.device.type, 20)
        self._digest = hashlib.sha256(f"{__version__} {vars(inferer)} {self.device.type}".encode())
        self.network = in_fast_layout(network, self.device)
        used_as = number_type(self.device, getattr(inferer, "precision", "float32"))
        for tensor in network.features.state_dict().values():
            rounded = tensor.to(used_as) if tensor.ndim > 1 else tensor  # as a predictor's weights already are
            self._digest.update(rounded.cpu().flatten().view(torch.uint8).numpy())

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """From (N, 1, H, W) images to (N, channels, 1, 1) embeddings, both on the CPU."""
        keys = [self._key(image) for image in images]
        found = [self.cache.find(key) for key in keys]
        missing = [index for index, arrays in enumerate(found) if arrays is None]
        for start in range(0, len(missing), self.at_once):
            batch = missing[start : start + self.at_once]
            with torch.no_grad():
                embeddings = self.inferer(images[batch].to(self.device), self.network.embed).cpu().numpy()
            for index, embedding in zip(batch, embeddings, strict=True):
                found[index] = self.cache.put(keys[index], {"embedding": embedding})
        return torch.from_numpy(np.stack([arrays["embedding"] for arrays in found if arrays]))

    def _key(self, image: torch.Tensor) -> str:
        digest = self._digest.copy()
        digest.update(image.numpy().tobytes())
        return f"embedding {image.shape} {digest.hexdigest()}"


class FeatureStore(SliceStore):
    """A `SliceStore` that holds each slice's embedding in its place.

    Args:
        data: see `SliceStore`.
        transform: see `SliceStore`.
        network: a `CoIrv2` embeds the slices, and must have its weights before the store is first used. With any other
            network, the pixels are kept.
        inferer: runs it.
        device: where.
        views: from a (C, H, W) slice to a fixed batch of augmented copies, all of which are kept.
        random_transforms: those of the loader. They need the pixels, so then the backbone runs in every step.
        views_up_to: with more slices than this, each is kept only as it is. None sets no limit.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Callable,
        network: torch.nn.Module,
        inferer: Inferer,
        device: torch.device | str,
        views: Callable[[torch.Tensor], torch.Tensor] | None = None,
        random_transforms: Sequence[Callable] = (),
        views_up_to: int | None = None,
    ) -> None:
        super().__init__(data, transform)
        self.pixels = SliceStore(data, transform)
        self.inferer, self.device = inferer, device
        self.frozen = network if isinstance(network, CoIrv2) and not random_transforms else None
        self._views, self._views_up_to = views, views_up_to

    def views(self, image: torch.Tensor) -> torch.Tensor:
        """What is kept of a (C, H, W) slice, as a batch."""
        is_few = self._views_up_to is None or self.pixels.slices.images.count <= self._views_up_to
        return self._views(image) if self._views and is_few else image[None]

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.pixels.image_shape

    @cached_property
    def slices(self) -> Slices:
        if not self.data:
            return self.pixels.slices
        source, embed = self.pixels.slices, self.frozen and Embedder(self.frozen, self.inferer, self.device)
        count, copies = source.images.count, len(self.views(torch.zeros(source.images.shape)))
        step = max(1, embed.at_once // copies if embed else 1)
        shape, dtype = ((self.frozen.channels, 1, 1), np.float32) if self.frozen else (source.images.shape, np.float16)
        features = RecordFile(np.empty(shape, dtype))
        with reusing_memory():
            for start in tqdm(range(0, count, step), desc="Features", unit="batch", leave=False, disable=None):
                images = torch.from_numpy(source.images.read(range(start, min(start + step, count)))).float()
                views = torch.cat([self.views(image) for image in images])
                features.extend((embed(views) if embed else views).numpy())
        targets = source.targets.repeat(copies)
        labels = RecordFile(targets[0])
        labels.extend(targets)
        return replace(source, images=features, labels=labels, starts=source.starts * copies, targets=targets)
