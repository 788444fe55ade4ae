import csv
import json
import os
import shutil
import subprocess
import sys

import monai.bundle
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import covmonai
from covmonai.cli.main import main
from covmonai.data.phantoms import write_ct_phantoms, write_xray_phantoms
from covmonai.data.samples import find_samples
from covmonai.data.splits import make_split
from covmonai.io import read_mask
from covmonai.io.tables import write_csv
from covmonai.workflows.inference.predictor import Predictor

TINY = {"width": 2, "size": 32, "epochs": 2, "learning_rate": 0.003}
CLASSIFIER, SEGMENTER = "crvnet_ct_classification", "crvnet_ct_segmentation"
ODD = "<script>$x^$"


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def listing(path, samples, **columns):
    rows = [{"image": s.image, "label": s.label, "patient": s.patient} for s in samples]
    rows = [row | {name: make(i) for name, make in columns.items()} for i, row in enumerate(rows)]
    write_csv(path, list(rows[0]), rows)
    return path


@pytest.fixture(scope="module")
def xrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xrays")
    samples = find_samples(write_xray_phantoms(folder, 30, size=48))
    return listing(folder / "manifest.csv", samples, source=lambda i: ODD if i % 3 else "north")


@pytest.fixture(scope="module")
def classifier(xrays, tmp_path_factory):
    run = tmp_path_factory.mktemp("classifier")
    covmonai.train(CLASSIFIER, xrays, run, **TINY)
    return run


@pytest.fixture(scope="module")
def cts(tmp_path_factory):
    return write_ct_phantoms(tmp_path_factory.mktemp("cts"), 10, shape=(40, 40, 8))


@pytest.fixture(scope="module")
def segmenter(cts, tmp_path_factory):
    run = tmp_path_factory.mktemp("segmenter")
    # Plain Dice makes even a barely trained network mark something, which surface distances need.
    covmonai.train(SEGMENTER, cts, run, loss="dice", fractions=[0.5, 0.1, 0.4], **TINY)
    return run


def assert_as_after_training(result, run):
    printed = json.loads((run / "run.json").read_text())["test"]
    assert printed
    assert printed == {name: result["metrics"][name]["value"] for name in printed}


def test_a_classifier_is_scored_on_its_test_part(classifier, xrays, tmp_path, monkeypatch):
    monkeypatch.setenv("COVMONAI_CACHE", str(tmp_path / "cache"))
    assert main(["evaluate", str(classifier), str(xrays), "-o", str(tmp_path)]) == 0
    result, rows = json.loads((tmp_path / "metrics.json").read_text()), read(tmp_path / "predictions.csv")
    assert {row["patient"] for row in rows} == {sample.patient for sample in make_split(find_samples(xrays)).test}
    assert (result["trained_on_left_out"], result["trained_on_scored"]) == (30 - len(rows), 0)
    assert_as_after_training(result, classifier)

    labels, called = ([row[name] for row in rows] for name in ("label", "prediction"))
    auc = metrics.roc_auc_score([label == "covid" for label in labels], [float(row["p_covid"]) for row in rows])
    assert result["metrics"]["auc"]["value"] == pytest.approx(auc)
    assert result["confusion"] == metrics.confusion_matrix(labels, called).tolist()
    assert result["by_source"]["north"]["cases"] == sum(row["source"] == "north" for row in rows)
    alone = Predictor.load(classifier)(rows[0]["image"]).probabilities["covid"]
    assert float(rows[0]["p_covid"]) == pytest.approx(alone, abs=1e-6)  # a batch sums in another order

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("By source", "ROC", "Calibration", "Confusion", "Stages of preprocessing"))
    assert ODD not in page
    for text in (page, json.dumps(result)):
        assert "phantom0" not in text and str(xrays.parent) not in text


def test_a_segmenter_is_scored_by_volume_through_monais_command(segmenter, cts, tmp_path, monkeypatch):
    run = shutil.copytree(segmenter, tmp_path / "run")
    monkeypatch.chdir(run)
    monkeypatch.setenv("COVMONAI_CACHE", str(tmp_path / "cache"))
    monai.bundle.run("evaluation", config_file=["configs/train.json", "configs/evaluate.json"], dataset_dir=str(cts))
    (folder,) = run.glob("evaluation-*")
    names = {name for sample in find_samples(cts) for name in (sample.patient, sample.image.name, str(cts.parent))}
    assert not [(path, name) for path in folder.iterdir() for name in names if name in path.read_text("utf-8")]
    result, predictor, dice = (
        json.loads((folder / "metrics.json").read_text()),
        Predictor.load(run, lung_bundle=None),
        [],
    )
    for sample in make_split(find_samples(cts), fractions=[0.5, 0.1, 0.4]).test:
        prediction = predictor(sample.image)
        if (truth := read_mask(sample.label, prediction.scan)).any():
            dice.append(metrics.f1_score(truth.ravel(), prediction.lesions.ravel()))
    assert result["metrics"]["dice"]["value"] == pytest.approx(np.mean(dice))
    assert any("--lung_bundle" in note["message"] for note in result["notes"])
    assert {"hd95_mm", "mae", "percent_bias"} <= result["metrics"].keys()
    assert_as_after_training(result, run)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Bland-Altman", "Dice by case", "F-measure by threshold", "Ground truth"))
    private = {text for sample in find_samples(cts) for text in (sample.patient, sample.image.name, str(cts))}
    assert not [text for path in folder.iterdir() for text in private if text in path.read_text(encoding="utf-8")]


def test_trained_on_patients_and_copies_are_scored_only_on_request(classifier, xrays, tmp_path):
    split = make_split(find_samples(xrays))
    new = find_samples(write_xray_phantoms(tmp_path / "new", 2, size=48, seed=9))
    with Image.open(split.train[0].image) as picture:
        picture.resize((96, 96), Image.Resampling.BICUBIC).save(tmp_path / "copy.png")
    images = [split.train[1].image, split.val[0].image, tmp_path / "copy.png", new[0].image]
    patients = ["renamed", "too", "and this", split.train[2].patient]
    data = listing(tmp_path / "seen.csv", new * 2, image=images.__getitem__, patient=patients.__getitem__)
    with pytest.raises(covmonai.CovmonaiError, match=r"all 4 images.*--include_trained"):
        covmonai.evaluate(classifier, data, tmp_path / "out")
    assert not (tmp_path / "out").exists()

    assert covmonai.evaluate(classifier, data, tmp_path / "out", include_trained=True)["trained_on_scored"] == 4
    assert "NOT A TEST SCORE" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_what_the_starting_weights_learned_from_is_not_scored(classifier, xrays, tmp_path):
    covmonai.train(CLASSIFIER, xrays, tmp_path / "run", init_from=classifier, seed=1, fractions=[0.3, 0.1, 0.6], **TINY)
    result = covmonai.evaluate(tmp_path / "run", xrays, tmp_path / "out")
    first, second = make_split(find_samples(xrays)), make_split(find_samples(xrays), seed=1, fractions=[0.3, 0.1, 0.6])
    fair = {sample.patient for sample in first.test if sample in second.test}
    assert {row["patient"] for row in read(tmp_path / "out" / "predictions.csv")} == fair
    assert_as_after_training(result, tmp_path / "run")


def test_the_runs_class_map_applies_and_a_leaky_split_is_marked(xrays, tmp_path):
    covmonai.train(CLASSIFIER, xrays, tmp_path / "run", class_map={"normal": "other"}, leaky=True, **TINY)
    result = covmonai.evaluate(tmp_path / "run", xrays, tmp_path / "out")
    assert (result["classes"], result["positive_class"], result["leaky"]) == (["covid", "other"], "covid", True)
    assert "LEAKY" in result["notes"][0]["message"]


def test_other_classes_are_matched_by_name_or_refused(classifier, tmp_path):
    samples = find_samples(write_xray_phantoms(tmp_path, 4, size=48, seed=9))
    data = listing(tmp_path / "other.csv", samples, label=lambda i: "NORMAL" if i else "viral")
    with pytest.raises(covmonai.CovmonaiError, match=r"\['viral'\].*--class_map"):
        covmonai.evaluate(classifier, data, tmp_path / "out")
    result = covmonai.evaluate(classifier, data, tmp_path / "out", class_map={"viral": None})
    assert np.sum(result["confusion"], axis=1).tolist() == [0, 3]
    assert "auc" not in result["metrics"] and "sensitivity" not in result["metrics"]


def test_wrong_usage_loses_nothing(classifier, xrays, tmp_path, capsys):
    (tmp_path / "report.html").write_text("a cohort's")
    assert main(["evaluate", str(classifier), str(xrays), "-o", str(tmp_path)]) == 2
    assert (tmp_path / "report.html").read_text() == "a cohort's"
    assert main(["evaluate", str(classifier), str(xrays), "-o", str(tmp_path / "out"), "--epochs", "3"]) == 2
    assert main(["evaluate", CLASSIFIER, str(xrays), "-o", str(tmp_path / "out")]) == 1
    assert "has no weights" in capsys.readouterr().err


def test_compare_cross_validates_pairs_and_resumes(xrays, tmp_path):
    settings = [word for key, value in TINY.items() for word in (f"--{key}", str(value))]
    command = ["compare", CLASSIFIER, str(xrays), "-o", str(tmp_path), "--vary", "optimizer", "adam", "rmsprop"]
    assert main([*command, "--folds", "2", *settings]) == 0
    adam, rmsprop = rows = read(tmp_path / "comparison.csv")
    assert [(row["model"], row["cases"]) for row in rows] == [("optimizer=adam", "30"), ("optimizer=rmsprop", "30")]
    assert float(rmsprop["auc_difference"]) == pytest.approx(float(rmsprop["auc"]) - float(adam["auc"]))
    assert "| optimizer=rmsprop | " in (tmp_path / "comparison.md").read_text(encoding="utf-8")
    (folds,) = (tmp_path / "runs").glob("*adam*")
    assert covmonai.evaluate(folds, xrays)["metrics"]["auc"]["value"] == float(adam["auc"])

    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("model.pt")}
    assert main([*command, "--folds", "2", *settings]) == 0
    assert len(written) == 4 and written == {path: path.stat().st_mtime_ns for path in written}
    assert read(tmp_path / "comparison.csv") == rows


def test_compare_trains_a_rival_on_the_split_of_a_finished_run(segmenter, cts, tmp_path):
    run, rival = covmonai.compare([segmenter, SEGMENTER], cts, tmp_path, loss="dice", **TINY)
    assert run["cases"] == 4
    assert (rival["dice"], rival["dice_difference"], rival["parameters"]) == (run["dice"], 0, run["parameters"])
    assert "phantom0" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_other_classes_get_a_table_of_their_own(xrays, tmp_path):
    rows = covmonai.compare(CLASSIFIER, xrays, tmp_path, vary={"class_map": [None, {"normal": "other"}]}, **TINY)
    assert [(row["classes"], row["compared_with"]) for row in rows] == [("covid, normal", None), ("covid, other", None)]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([CLASSIFIER, SEGMENTER], {}, "one task"),
        ([CLASSIFIER], {"vary": {"seed": [0, 1]}}, "changes the split"),
        ([CLASSIFIER], {"vary": {"width": [2, "wide"]}}, "whole number"),
        ([CLASSIFIER], {"vary": {"optimiser": ["adam", "nadam"]}}, "Did you mean"),
    ],
)
def test_compare_refuses_before_it_trains(xrays, tmp_path, models, options, message):
    with pytest.raises(covmonai.UsageError, match=message):
        covmonai.compare(models, xrays, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_with_its_lean_start_gives_pythons_figures(tmp_path):
    data = write_ct_phantoms(tmp_path / "data", 2, shape=(96, 96, 12))
    command = ["-m", "covmonai", "evaluate", "lung_ct_quantification", data, "-o", tmp_path / "command"]
    subprocess.run([sys.executable, *command], check=True, env=os.environ | {"COVMONAI_CACHE": str(tmp_path / "cache")})
    expected = covmonai.evaluate("lung_ct_quantification", data, tmp_path / "python")["metrics"]
    assert "hd95_mm" in expected
    assert json.loads((tmp_path / "command" / "metrics.json").read_text())["metrics"] == expected
