"""A run says how it went, and a fine-tune never hands back worse weights in silence."""

import csv

import pytest
import torch

import covmonai
from covmonai.cli.main import main
from covmonai.data.phantoms import write_ct_phantoms
from covmonai.measures.intervals import Estimate
from covmonai.workflows.bundle.config import Config
from covmonai.workflows.bundle.folder import Bundle, read_json, shipped_names
from covmonai.workflows.training.outcome import beside_trivial
from tests.engines.builders import flat
from tests.workflows.papers import write_ct_classes

SEGMENTER, CLASSIFIER = "crvnet_ct_segmentation", "crvnet_ct_classification"
SMALL = {"width": 8, "size": 32, "precision": "float32"}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_ct_classes(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="module")
def segmenter(ct_phantoms, tmp_path_factory):
    covmonai.train(SEGMENTER, ct_phantoms, run := tmp_path_factory.mktemp("run"), **SMALL, min_steps=200)
    return Bundle(run)


@pytest.fixture(scope="module")
def new_patients(tmp_path_factory):
    return write_ct_phantoms(tmp_path_factory.mktemp("new"), 4, shape=(64, 64, 12), seed=7)


def test_the_default_recipe_learns_and_says_so_beside_the_trivial_score(segmenter):
    record = segmenter.run_record
    assert record["test"]["dice"] > 0.5 and record["learned"] and not segmenter.metadata.warnings
    assert "An empty mask scores 0." in (segmenter.root / "docs/README.md").read_text()
    assert {"val_accuracy", "val_loss"} <= record["history"][-1].keys()


@pytest.mark.parametrize("name", [SEGMENTER, CLASSIFIER])
def test_a_run_that_did_not_learn_says_so_everywhere(name, ct_phantoms, pictures, tmp_path, capsys):
    data, scan = (ct_phantoms, "images/phantom000.nii.gz") if name == SEGMENTER else (pictures, "0.png")
    idle = ["--width", "1", "--size", "32", "--epochs", "1", "--learning_rate", "0"]
    assert main(["train", name, str(data), "-o", str(tmp_path / "run"), *idle]) == 0
    alone = ["--lung_bundle", "none"] * (name == SEGMENTER)
    said = [capsys.readouterr().out, (tmp_path / "run/docs/README.md").read_text()]
    assert (
        main(["predict", str(data / scan), "-o", str(tmp_path / "out"), "--bundle", str(tmp_path / "run"), *alone]) == 0
    )
    for text in (*said, capsys.readouterr().out, (tmp_path / "out/results.csv").read_text()):
        assert "did not learn" in text and "more --epochs" in text


def test_a_shortcut_that_the_audit_found_follows_the_model(pictures, tmp_path):
    rows = list(csv.DictReader((pictures / "manifest.csv").read_text().splitlines()))
    lines = [f"{pictures / row['image']},{row['label']},{row['patient']},{row['label']} clinic" for row in rows]
    (tmp_path / "data.csv").write_text("\n".join(["image,label,patient,source", *lines]))
    covmonai.train(CLASSIFIER, tmp_path / "data.csv", tmp_path / "run", **SMALL, epochs=1)
    (row,) = covmonai.predict(pictures / "0.png", tmp_path / "out", tmp_path / "run")
    assert "may be a shortcut" in row["message"] and "the source gives the class away" in row["message"]


@pytest.mark.parametrize(
    ("score", "classes", "learned"),
    [
        (Estimate(0.5, 0.5, 0.5), "ab", False),
        (Estimate(0.62, 0.4, 0.8), "ab", False),
        (Estimate(0.62, 0.56, 0.68), "ab", True),
        (Estimate(0.8, 0.5, 1), "ab", True),
        (Estimate(0.45, 0.4, 0.5), "abcd", True),
        (Estimate(0.1, None, None), "", False),
    ],
)
def test_what_counts_as_better_than_trivial(score, classes, learned):
    assert beside_trivial(score, list(classes), "test")[1] == learned


def test_a_fine_tune_that_harms_keeps_the_starting_weights(segmenter, new_patients, tmp_path, capsys):
    command = ["train", SEGMENTER, str(new_patients), "-o", str(tmp_path), "--init_from", str(segmenter.root)]
    assert main([*command, "--epochs", "2", "--learning_rate", "0.3", "--optimizer", "adam"]) == 0
    run = Bundle(tmp_path)
    assert torch.equal(flat(run.read_weights()), flat(segmenter.read_weights()))
    assert run.run_record["kept_epoch"] == 0 and "No epoch beat the starting weights" in capsys.readouterr().out
    assert all(pair["before"] == pair["after"] > 0 for pair in run.run_record["fine_tuning"].values())
    assert run.run_record["fine_tuning"].keys() == {"validation", "test"}


def test_a_fine_tune_takes_its_parents_network_and_a_gentler_recipe(segmenter, new_patients, tmp_path):
    covmonai.train(SEGMENTER, new_patients, tmp_path, init_from=segmenter.root, epochs=1)
    ran = read_json(tmp_path / "configs/train.json")
    assert (ran["width"], ran["size"], ran["epochs"]) == (8, 32, 1)
    assert ran["learning_rate"] == ran["fine_tuning"]["learning_rate"]


@pytest.mark.parametrize("name", [name for name in shipped_names() if name != "lung_ct_quantification"])
def test_a_papers_recipe_changes_only_settings_that_exist(name):
    bundle = Bundle.find(name)
    assert bundle.read_config("paper").keys() <= bundle.read_config("train").keys()
    assert Config.open(bundle, "train", recipe="paper")["schedule"] == bundle.read_config("paper")["schedule"]


def test_the_papers_recipe_is_laid_under_the_users_settings(ct_phantoms, tmp_path):
    small = ["--width", "1", "--size", "32", "--epochs", "1"]
    assert main(["train", SEGMENTER, str(ct_phantoms), "-o", str(tmp_path), "--recipe", "paper", *small]) == 0
    ran = read_json(tmp_path / "configs/train.json")
    assert (ran["optimizer"], ran["learning_rate"], ran["percentiles"], ran["width"]) == ("adam", 1e-4, [2, 98], 1)
