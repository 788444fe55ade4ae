from dataclasses import replace

import numpy as np
import pytest

from covmonai.audit import AuditedData
from covmonai.audit.model import blank_centre, check_classifier, check_segmenter
from covmonai.data.contents import Contents
from covmonai.data.samples import Sample
from covmonai.io import Kind, Scan, read_scan
from tests.data.builders import texture, write_picture


def run(check, samples, model):
    data = AuditedData(dict.fromkeys(samples, "test"), Contents(), read_volumes=False)
    scans = {sample: read_scan(sample.image) for sample in data.samples}
    whole, blanked = ({s: model(alter(scan)) for s, scan in scans.items()} for alter in (replace, blank_centre))
    return {finding.check: finding for finding in check(data, whole, blanked)}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The disease shows in the centre. Source x stamps its corner, and gives 90% of the ill."""
    folder, samples = tmp_path_factory.mktemp("data"), []
    for i in range(80):
        ill, stamped = i % 2, (i + (i < 8)) % 2
        pixels = texture(i)
        pixels[28:36, 28:36], pixels[:4, :4] = 255 * ill, 255 * stamped
        samples.append(Sample(write_picture(folder / f"{i}.png", pixels), "ab"[ill], None, str(i), "yx"[stamped]))
    return samples


def looking_at(place):
    return lambda scan: {"a": 1 - float(place(scan.array)), "b": float(place(scan.array))}


def test_a_model_that_reads_the_stamp_is_caught(samples):
    found = run(check_classifier, samples, looking_at(lambda pixels: pixels[0, 0]))
    assert [finding.severity for finding in found.values()] == ["warning"] * 3
    assert [score.value for score in found["blanked_centre"].scores] == pytest.approx([0.9, 0.9])
    assert [score.value for score in found["within_source"].scores] == pytest.approx([0.9, 0.5, 0.5])


def test_a_model_that_reads_the_disease_passes(samples):
    found = run(check_classifier, samples, looking_at(lambda pixels: pixels[32, 32] > 0.99))
    assert {check: (f.severity, f.scores[-1].value) for check, f in found.items()} == {
        "blanked_centre": ("ok", 0.5),
        "within_source": ("ok", 1),
        "source_left_out": ("ok", 1),
    }


def test_sources_of_one_class_each_give_no_score(samples):
    pure = [sample for sample in samples if int(sample.patient) >= 8]
    found = run(check_classifier, pure, looking_at(lambda pixels: pixels[0, 0]))
    assert found["within_source"].title == "There is no score within a source"


def test_a_class_from_one_source_has_no_score_without_it(samples):
    spread = [
        replace(s, source="ill and some" if s.label == "b" or i < 20 else f"{i % 4}") for i, s in enumerate(samples)
    ]
    finding = run(check_classifier, spread, looking_at(lambda pixels: pixels[32, 32] > 0.99))["source_left_out"]
    assert (finding.severity, finding.message[:20]) == ("warning", "Without ill and some")


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_images_give_no_score(samples, count):
    assert list(run(check_classifier, samples[:count], looking_at(np.mean))) == ["model"]


def test_dice_by_source(samples):
    within, without = check_segmenter(dict(zip(samples[8:13], [0.2, 0.9, 0.4, 0.7, np.nan], strict=True)))
    assert within.message == "The Dice for lesions is 0.55 overall and 0.30 within y, the worst case."
    assert [score.value for score in without.scores] == pytest.approx([0.55, 0.3, 0.8])


def test_every_axial_slice_is_blanked_whichever_axis_it_is():
    voxels = np.arange(4 * 16 * 16, dtype=np.float32).reshape(4, 16, 16)
    blanked = blank_centre(Scan(voxels, np.eye(4)[:, [2, 0, 1, 3]], Kind.VOLUME)).array
    assert np.ptp(blanked[:, 2:14, 2:14]) == 0
    assert (blanked != voxels).sum() == 4 * 12 * 12
