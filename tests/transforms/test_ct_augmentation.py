import pytest
import torch

from covmonai.transforms.ct_augmentation import (
    RandBowelGasBatch,
    RandConsolidationBatch,
    RandFieldOfViewBatch,
    RandLesionDensityBatch,
    RandScannerBatch,
    _smooth_noise,
)


@pytest.fixture
def batch():
    torch.manual_seed(0)
    labels = torch.zeros(32, 2, 48, 48, dtype=torch.uint8)
    labels[:, 1, 4:44, 8:40] = 1
    return torch.where(labels[:, 1:2] == 1, 0.12, 0.83), labels


def test_scanners_differ_but_keep_the_anatomy(batch):
    images, labels = RandScannerBatch()(*batch)
    assert torch.equal(labels, batch[1])
    assert 0 <= images.min() <= images.max() <= 1
    lung = images[:, 0, 8:40, 12:36].flatten(1)
    assert 0.01 < lung.mean(1).std() < 0.06
    assert lung.std(1).min() < 0.001 and 0.02 < lung.std(1).max() < 0.1


def test_outside_the_field_of_view_is_air_and_no_lung(batch):
    images, labels = RandFieldOfViewBatch(prob=1)(*batch)
    blank = images == 0
    assert 0.01 < blank.float().mean() < 0.3
    assert torch.equal(labels, batch[1] * ~blank)


def test_pasted_consolidation_is_dense_and_inside_the_lung(batch):
    images, labels = RandConsolidationBatch(prob=1)(*batch)
    lesion, lung = labels[:, :1] == 1, labels[:, 1:2] == 1
    assert torch.equal(labels[:, 1], batch[1][:, 1])
    assert lesion.any() and not (lesion & ~lung).any()
    assert images[lesion].median() > 0.6 > 0.13 > images[lung & ~lesion].median()
    torch.testing.assert_close(images[~lung], batch[0][~lung], atol=0.06, rtol=0)


def test_nothing_is_pasted_where_the_lung_is_unlabelled(batch):
    batch[1][:, 1] = 255
    images, labels = RandConsolidationBatch(prob=1)(*batch)
    assert torch.equal(images, batch[0]) and torch.equal(labels, batch[1])


def test_gas_appears_only_in_tissue_known_not_to_be_lung(batch):
    before, labels = batch
    labels[:, 1, :36], before[:, 0, :36] = 0, 0.83
    labels[16:, 1] = 255
    images, after = RandBowelGasBatch(prob=1)(before, labels)
    assert torch.equal(after, labels)
    assert (images[:16, 0, :36] < 0.3).any()
    assert torch.equal(images[labels[:, 1:] > 0], before[labels[:, 1:] > 0])


def test_smooth_noise_is_bicubic():
    torch.manual_seed(0)
    expected = torch.nn.functional.interpolate(torch.randn(2, 1, 5, 5), (16, 24), mode="bicubic")
    torch.manual_seed(0)
    torch.testing.assert_close(_smooth_noise(torch.empty(2, 1, 16, 24), 5), expected)


def test_lesions_become_airless_or_fainter_and_nothing_else_changes(batch):
    before, lesions = batch[0], torch.zeros_like(batch[1][:, :1])
    before[..., 10:30, 12:30], lesions[..., 10:30, 12:30] = 0.4, 1
    images, labels = RandLesionDensityBatch(prob=1)(before, lesions)
    assert torch.equal(labels, lesions)
    cores = images[:, 0, 12:28, 14:28].mean((1, 2))
    assert 0.2 < cores.min() < 0.3 and 0.8 < cores.max() < 0.87
    images[..., 9:31, 11:31] = before[..., 9:31, 11:31]
    assert torch.equal(images, before)
