"""The search for copies, against comparing every pair."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from benchmarks.costs import cost_of, cost_row
from covmonai.data.likeness import COPY_SIMILARITY, THUMBNAIL_SIZE, find_neighbours, signatures

PLANTED = 500


def rows(quick: bool) -> Iterator[dict]:
    """Seconds to find planted copies among thumbnails. Reading the files, which both need, is not counted."""
    for count in [10_000] if quick else [10_000, 100_000]:
        yield _find_copies(count)


def _find_copies(count: int) -> dict:
    vectors, found, exact = signatures(_thumbnails(count)), set(), set()
    planted = {(i, count - PLANTED + i) for i in range(PLANTED)}
    ours = cost_of(lambda: found.update(find_neighbours(vectors).copies()))
    baseline = cost_of(lambda: exact.update(_every_pair(vectors)))
    return cost_row(f"find copies among {count:,} pictures", ours, baseline, "generated") | {
        "recall": len(found & planted) / PLANTED,
        "baseline_recall": len(exact & planted) / PLANTED,
        "false_pairs": len(found - planted),
    }


def _thumbnails(count: int) -> np.ndarray:
    """Textures over a shared pattern, as chests share their shape. The last are noisy copies of the first."""
    rng, size = np.random.default_rng(0), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    shared = rng.standard_normal(size, dtype=np.float32)
    blocks = (0.6 * shared + rng.standard_normal((1000, *size), dtype=np.float32) for _ in range(count // 1000))
    thumbnails = np.concatenate([_to_bytes(128 + 80 * ndimage.gaussian_filter(b, (0, 1, 1))) for b in blocks])
    thumbnails[-PLANTED:] = _to_bytes(thumbnails[:PLANTED] + rng.normal(0, 2.5, (PLANTED, *size)))
    return thumbnails


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def _every_pair(vectors: np.ndarray) -> set[tuple[int, int]]:
    pairs = set()
    for start in range(0, len(vectors), 1000):
        above = np.argwhere(vectors[start : start + 1000] @ vectors[start:].T >= COPY_SIMILARITY) + start
        pairs |= {(a, b) for a, b in above.tolist() if a < b}
    return pairs
