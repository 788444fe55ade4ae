"""What a MONAI user changes in a bundle trains, publishes and predicts through MONAI's own command, or is refused."""

import csv
import json

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch

import covmonai
from covmonai.data.phantoms import write_xray_phantoms
from covmonai.workflows.bundle.folder import Bundle, read_json
from covmonai.workflows.pack import copy_bundle

SEGMENTER, CLASSIFIER = "crvnet_ct_segmentation", "industry4_xray_classification"
TINY = {"width": 2, "size": 32, "epochs": 1, "steps": 2, "precision": "float32"}
BOTH = ["image", "label"]
UNET = {"_target_": "UNet", "in_channels": 1, "out_channels": 1, "channels": [4, 8], "strides": [2]}
SEEN = []


class Threshold(torch.nn.Module):
    """Marks what is brighter than fat, wherever it is in its input, so that any misplacement shows."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(50.0))

    def forward(self, images):
        return self.gain * (images - 0.5)


class Noting:
    """A transform and a handler that tell the test that they ran."""

    def __init__(self, name):
        self.name = name

    def __call__(self, data):
        SEEN.append(self.name)
        return data

    def attach(self, engine):
        engine.add_event_handler(monai.engines.workflow.Events.EPOCH_COMPLETED, lambda: self(None))


@pytest.fixture(scope="module")
def data(ct_phantoms, tmp_path_factory):
    return {SEGMENTER: ct_phantoms, CLASSIFIER: write_xray_phantoms(tmp_path_factory.mktemp("x"), 10, size=48).parent}


@pytest.fixture
def train(data, tmp_path):
    def run(name, overrides, step=None, at=99):
        copy = copy_bundle(name, tmp_path / "copy")
        config = read_json(copy.config_path("train"))
        if step:
            config["preprocessing"]["transforms"].insert(at, step)
        copy.config_path("train").write_text(json.dumps(config))
        paths = {"dataset_dir": str(data[name]), "output_dir": str(tmp_path / "run")}
        monai.bundle.run("training", config_file=str(copy.config_path("train")), **paths, **TINY | overrides)
        return Bundle(tmp_path / "run")

    return run


def predict(run, folder):
    scan = folder / next(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))["image"]
    output = run.root.parent / "out"
    settings = {"dataset_dir": str(scan), "output_dir": str(output)} | ({} if run.classes else {"lung_bundle": "none"})
    monai.bundle.run("inference", config_file=str(run.config_path("inference")), **settings)
    (row,) = csv.DictReader((output / "results.csv").read_text(encoding="utf-8-sig").splitlines())
    assert row["status"] == "ok"
    return scan, output / row["case"]


@pytest.mark.parametrize(
    "network",
    [
        {
            "_target_": "EfficientNetBN",
            "model_name": "efficientnet-b0",
            "pretrained": False,
            "num_classes": "@num_classes",
        },
        {"_target_": "DenseNet", "block_config": [1, 1], "spatial_dims": 2, "out_channels": "@num_classes"},
    ],
    ids=lambda network: network["_target_"],
)
def test_a_stock_classifier(train, data, network):
    run = train(CLASSIFIER, {"network_def": network | {"in_channels": 1}, "size": 64})
    assert (predict(run, data[CLASSIFIER])[1] / "saliency.webp").is_file()
    card = (run.root / "docs/README.md").read_text()
    assert f"Network: {network['_target_']}," in card and "network=industry4" not in card


def test_a_setting_of_ones_own_reaches_the_run(train, data):
    own = {"imports": ["$import math"], "base": 3, "filters": "$[@base, math.prod([@base, 2])]", "widths": 2}
    run = train(SEGMENTER, own | {"network_def": UNET | {"spatial_dims": "@widths", "channels": "@filters"}})
    predict(run, data[SEGMENTER])
    assert covmonai.Predictor.load(run.root, lung_bundle=None).network.channels == [3, 6]


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        (SEGMENTER, {"_target_": "DiceCELoss", "sigmoid": True}),
        (CLASSIFIER, {"_target_": "FocalLoss", "to_onehot_y": True, "use_softmax": True}),
        (CLASSIFIER, {"_target_": "torch.nn.CrossEntropyLoss", "label_smoothing": 0.1}),
    ],
)
@pytest.mark.parametrize("arguments", [{"params": "$@network_def.parameters()", "lr": 0.0}, {}], ids=["whole", "short"])
def test_an_optimizer_and_a_loss_as_targets(train, data, name, loss, arguments):
    run = train(name, {"optimizer": {"_target_": "torch.optim.SGD", **arguments}, "loss": loss, "seed": 3})
    predict(run, data[name])
    torch.manual_seed(3)
    first = monai.bundle.ConfigParser(read_json(run.config_path("train"))).get_parsed_content("network_def")
    unmoved = all(torch.equal(first.state_dict()[key], value) for key, value in run.read_weights().items())
    assert unmoved == bool(arguments)


def test_a_scheduler_handler_sets_the_rate(train):
    scheduler = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@train#trainer#optimizer"}
    handler = {"_target_": "LrScheduleHandler", "lr_scheduler": scheduler | {"step_size": 1, "gamma": 0.0}}
    settings = {"train#handlers": [handler], "epochs": 3, "val_interval": 1, "average_decay": 0.0}
    first, *later = (row["val_loss"] for row in train(SEGMENTER, settings).run_record["history"])
    assert later == [first, first]  # the rate is 0 after the first epoch


def test_random_transforms_and_validation_handlers_run(train, data):
    SEEN.clear()
    flip = {"_target_": "RandFlipd", "keys": BOTH, "prob": 0.5}
    noting = [{"_target_": f"{__name__}.Noting", "name": name} for name in ("sample", "validation")]
    run = train(
        SEGMENTER, {"train#random_transforms": [flip, noting[0]], "validate#handlers": noting[1:], "batch_size": 3}
    )
    assert SEEN.count("sample") >= 2 * 3 and SEEN.count("validation") == 1
    predict(run, data[SEGMENTER])


@pytest.mark.parametrize("at", [3, 99], ids=["before slicing", "last"])
@pytest.mark.parametrize(
    "step",
    [
        {"_target_": "Flipd", "spatial_axis": [0, 2]},
        {"_target_": "Rotate90d", "spatial_axes": [1, 2]},
        {"_target_": "Orientationd", "axcodes": "ALI", "labels": None},
        {"_target_": "BorderPadd", "spatial_border": [0, 0, 4, 0, 0, 2], "mode": "edge"},
    ],
    ids=lambda step: step["_target_"],
)
def test_a_spatial_step_is_undone(train, data, step, at):
    settings = {"network_def": {"_target_": f"{__name__}.Threshold"}, "size": 64, "learning_rate": 0.0}
    run = train(SEGMENTER, settings | {"chest_crop": False}, step | {"keys": BOTH}, at)
    scan, case = predict(run, data[SEGMENTER])
    found, bright = nibabel.load(case / "lesions.nii.gz").get_fdata() > 0, nibabel.load(scan).get_fdata() > -375
    assert (found == bright).mean() > 0.97
    assert all((found == np.flip(bright, axis)).mean() < 0.965 for axis in (1, 2))


@pytest.mark.parametrize(
    "network",
    [
        UNET,
        UNET | {"out_channels": 2},
        {"_target_": "SegResNet", "init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1], "out_channels": 1},
        {"_target_": "DynUNet", "in_channels": 1, "out_channels": 1, "kernel_size": [3, 3, 3], "strides": [1, 2, 2]}
        | {"upsample_kernel_size": [2, 2], "filters": [2, 4, 8]},
    ],
    ids=["UNet", "with a background channel", "SegResNet", "DynUNet"],
)
def test_a_3d_network_trains_on_patches_and_predicts_by_sliding_window(train, data, network):
    run = train(SEGMENTER, {"network_def": network | {"spatial_dims": 3}, "patch": 16, "patch_depth": 8})
    scan, case = predict(run, data[SEGMENTER])
    assert nibabel.load(case / "lesions.nii.gz").shape == nibabel.load(scan).shape
    assert run.metadata.input_shape == (1, 8, 16, 16) and len(run.metadata.outputs) == network["out_channels"]


def test_a_3d_network_learns(train):
    settings = {"patch": 24, "patch_depth": 4, "steps": 150, "batch_size": 4, "learning_rate": 0.01}
    settings |= {"scanner_prob": 0, "lesion_density_prob": 0}
    network = UNET | {"spatial_dims": 3, "channels": [8, 16], "num_res_units": 1, "norm": "batch"}
    assert train(SEGMENTER, settings | {"network_def": network}).run_record["test"]["dice"] > 0.4


@pytest.mark.parametrize(
    ("name", "overrides", "step", "words"),
    [
        (SEGMENTER, {}, {"_target_": "Flipd", "keys": "image"}, "Flipd would move the image and its masks apart"),
        (SEGMENTER, {}, {"_target_": "RandFlipd", "keys": BOTH}, "RandFlipd is random"),
        (SEGMENTER, {}, {"_target_": "Lambdad", "keys": BOTH, "func": "$lambda x: x.flip(-1)"}, "Lambdad moves voxels"),
        (SEGMENTER, {"train#random_transforms": [{"_target_": "RandFlipd", "keys": "image"}]}, None, "mask apart"),
        (SEGMENTER, {"train#trainer#augmentation": {"_target_": "RandFlipd", "keys": BOTH}}, None, "random_transforms"),
        (SEGMENTER, {"train#key_metric": {"dice": {"_target_": "MeanDice"}}}, None, "Nothing uses train#key_metric"),
        (SEGMENTER, {"train#preprocessing": {"_target_": "Compose"}}, None, "must stay '@preprocessing'"),
        (SEGMENTER, {"network_def": UNET | {"spatial_dims": 2, "in_channels": 3}}, None, "input channels"),
        (SEGMENTER, {"network_def": UNET | {"spatial_dims": 2, "out_channels": 3}}, None, "3 output channels"),
        (SEGMENTER, {"network_def": {"_target_": "NoSuchNet"}}, None, "NoSuchNet"),
        (SEGMENTER, {"patch": 20}, None, "patch and size"),
        (SEGMENTER, {"loss": {"_target_": "DiceLoss", "reduction": "none"}}, None, "not one number"),
        (CLASSIFIER, {"network_def#num_classes": 5}, None, "this data needs (2,)"),
        (CLASSIFIER, {"network_def": UNET | {"spatial_dims": 3}}, None, "must be 2D"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_before_training(train, tmp_path, capsys, name, overrides, step, words):
    with pytest.raises(SystemExit, match="2"):
        train(name, overrides, step)
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "run").exists()
