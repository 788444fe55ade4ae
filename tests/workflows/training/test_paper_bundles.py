import csv
import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch

import covmonai
from covmonai import CovmonaiError, Predictor, UsageError
from covmonai.cli.main import main
from covmonai.data.phantoms import make_phantom, write_xray_phantoms
from covmonai.io import Kind, Scan, ScanInfo
from covmonai.networks.coirv2 import CoIrv2
from covmonai.workflows.bundle.config import Config
from covmonai.workflows.bundle.folder import Bundle
from covmonai.workflows.evaluation.scoring import Scorer
from tests.workflows.papers import TINY, ct_picture, ct_volume, write_ct_classes, xray_picture

FROZEN = {"size": 75, "pretrained": False, "epochs": 1}
BUNDLES = {
    "crvnet_ct_classification": ("slices", TINY),
    "fractalcovnet_ct_segmentation": ("volumes", TINY),
    "fractalcovnet_xray_classification": ("xrays", TINY),
    "industry4_xray_classification": ("xrays", TINY),
    "coirv2_classification": ("xrays", FROZEN),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory, ct_phantoms):
    xrays = write_xray_phantoms(tmp_path_factory.mktemp("xrays"), 10, size=64).parent
    return {"xrays": xrays, "slices": write_ct_classes(tmp_path_factory.mktemp("slices")), "volumes": ct_phantoms}


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """From a bundle's name to its run, which is trained on first use."""
    folder = tmp_path_factory.mktemp("runs")

    def run_of(name):
        if not (folder / name).exists():
            covmonai.train(name, data[BUNDLES[name][0]], folder / name, **BUNDLES[name][1])
        return folder / name

    return run_of


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_trains_and_predicts(name, trained, data, tmp_path):
    run = trained(name)
    record = json.loads((run / "run.json").read_text())
    assert record["history"][0]["loss"] > 0 and record["parameters"] == Scorer(Bundle(run)).parameters

    folder = data[BUNDLES[name][0]]
    image = folder / next(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))["image"]
    (row,) = covmonai.predict(image, tmp_path, run, **({"lung_bundle": None} if "segmentation" in name else {}))
    assert row["status"] == "ok"
    if "segmentation" in name:
        assert (tmp_path / row["case"] / "lesions.nii.gz").is_file()
    else:
        assert row["p_covid"] + row["p_normal"] == pytest.approx(1)
        assert row["prediction"] == ("covid" if row["p_covid"] > 0.5 else "normal")
        assert (tmp_path / row["case"] / "saliency.webp").is_file()


@pytest.mark.parametrize("name", BUNDLES)
def test_monai_verifies_and_exports_a_run(name, trained, tmp_path):
    bundle = Bundle.find(trained(name))
    files = {"meta_file": str(bundle.config_path("metadata")), "config_file": str(bundle.config_path("inference"))}
    monai.bundle.verify_net_in_out("network_def", device="cpu", **files)
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(bundle.weights_path), **files)
    images = torch.rand(2, 1, *[BUNDLES[name][1]["size"]] * 2)
    with torch.no_grad():
        expected = Predictor.load(bundle.root, device="cpu", precision="float32").network(images)
        torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts").eval()(images), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", BUNDLES)
def test_the_predictors_network_answers_as_a_plainly_loaded_one(name, trained):
    predictor, bundle = Predictor.load(trained(name), device="cpu", precision="bfloat16"), Bundle.find(trained(name))
    plain = Config.open(bundle, "inference")["network_def"].eval().to(memory_format=torch.channels_last)
    bundle.load_weights(plain)
    images = torch.rand(2, 1, *[BUNDLES[name][1]["size"]] * 2)
    with torch.no_grad():
        assert torch.equal(predictor.inferer(images, predictor.network), predictor.inferer(images, plain))


def test_pictures_in_batches_get_what_each_gets_alone_and_a_bad_one_fails_alone(trained, data, tmp_path):
    run, scans = trained("crvnet_ct_classification"), shutil.copytree(data["slices"], tmp_path / "scans")
    (scans / "3.png").write_bytes((scans / "3.png").read_bytes()[:200])
    rows = covmonai.predict(scans, tmp_path / "out", run, precision="float32")
    assert [row["source"] for row in rows if row["status"] != "ok"] == [str(scans / "3.png")]
    predictor, good = Predictor.load(run, precision="float32"), [row for row in rows if row["status"] == "ok"]
    together = [predictor.prepare(row["source"]) for row in good]
    predictor.run_together(together)
    for row, prepared in zip(good, together, strict=True):
        alone = predictor(row["source"])
        assert row["p_covid"] == pytest.approx(alone.probabilities["covid"], abs=1e-5)
        np.testing.assert_allclose(predictor.infer(prepared).saliency, alone.saliency, atol=1e-3)


def test_a_classifier_learns(data, tmp_path):
    settings = TINY | {"width": 4, "epochs": 30, "learning_rate": 1e-3, "zoom": 0, "precision": "float32"}
    record = covmonai.train("crvnet_ct_classification", data["slices"], tmp_path, **settings)
    assert record["test"]["auc"] > 0.9


def test_a_run_records_what_it_learned_from_and_refuses_another_modality(trained):
    ct, xray = (Predictor.load(trained(n)) for n in ("crvnet_ct_classification", "industry4_xray_classification"))
    assert [ct.bundle.metadata.modalities, ct.bundle.metadata.intensities] == [["CT"], ["grey"]]
    segmenter = Predictor.load(trained("fractalcovnet_ct_segmentation"), lung_bundle=None)
    assert segmenter.bundle.metadata.intensities == ["HU"]
    for predictor, scan, words in [
        (ct, xray_picture(), "looks like an X-ray"),
        (segmenter, xray_picture(), "looks like an X-ray"),
        (ct, Scan(ct_picture().array, None, Kind.PICTURE, ScanInfo(modality="DX")), "is an X-ray"),
        (xray, ct_picture(), "looks like a CT"),
        (xray, ct_volume(), "is a CT"),
        (Predictor.load(trained("coirv2_classification")), ct_volume(), "learned from X-ray"),
    ]:
        with pytest.raises(CovmonaiError, match=words):
            predictor(scan)
    assert Predictor.load(ct.bundle.root, judge_pictures=False)(xray_picture()).probabilities


def test_a_volume_gets_the_mean_of_its_slices_with_lung(trained):
    predictor = Predictor.load(trained("crvnet_ct_classification"))
    prepared, has_lung = predictor.prepare(ct_volume()), make_phantom(0).lungs.any(axis=(0, 1))
    assert has_lung[prepared["slices"]].all()
    assert len(prepared["slices"]) > 0.7 * has_lung.sum()
    prediction = predictor.infer(prepared)
    expected = predictor.logits(prepared).softmax(0).mean(1).tolist()
    assert list(prediction.probabilities.values()) == pytest.approx(expected, abs=1e-6)
    assert prediction.saliency_on.shape == (32, 32)


def test_the_xray_classifier_starts_from_the_ct_segmenter(trained, data, tmp_path):
    name, parent = "fractalcovnet_xray_classification", trained("fractalcovnet_ct_segmentation")
    covmonai.train(name, data["xrays"], tmp_path, **TINY, init_from=parent, learning_rate=0)
    before, after = Bundle.find(parent).read_weights(), Bundle.find(tmp_path).read_weights()
    assert all(torch.equal(after[f"features.segmenter.{key}"], before[key]) for key in before if key.endswith("weight"))
    assert "Starts from random weights. For the paper's transfer" in (trained(name) / "docs/README.md").read_text()
    with pytest.raises(UsageError, match="cannot start from it"):
        covmonai.train("industry4_xray_classification", data["xrays"], tmp_path / "no", **TINY, init_from=parent)


def test_classes_are_mapped_and_a_fine_tuned_run_may_have_others(trained, data, tmp_path):
    images = sorted(data["xrays"].glob("*/*.png"))
    rows = [f"{image},{['covid', 'normal', 'viral', 'bacterial'][i % 4]},{i}" for i, image in enumerate(images)]
    (tmp_path / "four.csv").write_text("\n".join(["image,label,patient", *rows]))
    name = "industry4_xray_classification"
    mapping = ["--class_map", '{"viral": "pneumonia", "bacterial": "pneumonia"}', "--init_from", str(trained(name))]
    command = ["train", name, str(tmp_path / "four.csv"), "-o", str(tmp_path / "run")]
    assert main([*command, *(f"--{key}={value}" for key, value in TINY.items()), *mapping]) == 0
    assert list(Predictor.load(tmp_path / "run")(images[0]).probabilities) == ["covid", "normal", "pneumonia"]
    assert main([*command, "--class_map", "viral"]) == 2


def test_frozen_features_are_computed_once_for_all_epochs_and_optimisers(data, tmp_path, monkeypatch):
    embedded, embed = [], CoIrv2.embed
    monkeypatch.setattr(CoIrv2, "embed", lambda self, images: embedded.append(len(images)) or embed(self, images))
    settings = FROZEN | {"network": "inceptionv3", "epochs": 2}
    covmonai.train("coirv2_classification", data["xrays"], tmp_path / "adam", **settings)
    assert sum(embedded) == 6 * 5 + 4 + 1  # five views of each training image, and the trial
    covmonai.train("coirv2_classification", data["xrays"], tmp_path / "nadam", **settings, optimizer="nadam")
    assert sum(embedded) == 6 * 5 + 4 + 2


@pytest.mark.parametrize(("settings", "views"), [({"views_up_to": 5}, 1), ({"views_up_to": 6}, 5)])
def test_many_pictures_get_no_further_views(data, settings, views):
    settings = FROZEN | {"network": "inceptionv3", "dataset_dir": data["xrays"]} | settings
    store = Config.open(Bundle.find("coirv2_classification"), "train", **settings)["train::dataset"]
    assert store.slices.images.count == 6 * views


def test_all_folds_are_trained_and_averaged(data, tmp_path):
    summary = covmonai.train("crvnet_ct_classification", data["slices"], tmp_path, **TINY, folds=3)
    runs = [json.loads((tmp_path / f"fold-{fold}" / "run.json").read_text()) for fold in range(3)]
    assert summary["test"]["accuracy"] == pytest.approx(np.mean([run["test"]["accuracy"] for run in runs]))
    assert len({run["identity"]["data and split"] for run in runs}) == 3
    assert covmonai.train("crvnet_ct_classification", data["slices"], tmp_path, **TINY, folds=3) == summary
    with pytest.raises(UsageError, match="fold-0"):
        Predictor.load(tmp_path)


def test_a_run_is_not_taken_for_one_on_other_data(trained, data):
    with pytest.raises(CovmonaiError, match="other data"):
        covmonai.train("crvnet_ct_classification", data["xrays"], trained("crvnet_ct_classification"), **TINY)


def test_the_gate_decides_which_slices_are_segmented(trained):
    run, gate = trained("fractalcovnet_ct_segmentation"), trained("crvnet_ct_classification")
    cascade = Predictor.load(run, gate_bundle=gate, lung_bundle=None, precision="float32")
    cascade.network.head.bias.data.fill_(100)  # so it finds lesions wherever it looks
    prepared = cascade.prepare(ct_volume())
    covid, normal = cascade.gate_predictor.logits(prepared["for_gate"])
    cascade.gate_predictor.network.head[-1].bias.data[0] -= (covid - normal).median()
    covid, normal = cascade.gate_predictor.logits(prepared["for_gate"])
    passed = prepared["for_gate"]["slices"][(covid >= normal).cpu().numpy()]
    assert 0 < len(passed) < len(covid)
    prediction = cascade.infer(prepared)
    assert np.flatnonzero(prediction.lesions.any(axis=(0, 1))).tolist() == passed.tolist()
    assert f"{len(passed)} of {len(covid)} slices" in prediction.notes[-1]
    with pytest.raises(UsageError, match="must be a classifier"):
        Predictor.load(run, gate_bundle=run, lung_bundle=None)
    with pytest.raises(UsageError, match="gate_class"):
        Predictor.load(run, gate_bundle=gate, gate_class="flu", lung_bundle=None)
