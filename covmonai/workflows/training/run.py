"""Train a bundle: the one path behind `monai.bundle run training`, `covmonai train` and `covmonai.train`."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from covmonai.audit import quick_audit, verdict
from covmonai.data.splits import Split
from covmonai.data.store import SliceStore
from covmonai.engines.distributed import distribute, follow
from covmonai.engines.progress import show_progress
from covmonai.engines.ranks import from_leader, rank, require_same
from covmonai.engines.supervisor import Supervisor
from covmonai.engines.trainer import FastTrainer
from covmonai.errors import UsageError, blaming
from covmonai.report.curves import draw_curves
from covmonai.workflows.bundle.config import Config
from covmonai.workflows.bundle.folder import Bundle
from covmonai.workflows.bundle.references import keys_needed_by
from covmonai.workflows.bundle.settings import PATHS
from covmonai.workflows.training.cross_validation import cross_validate
from covmonai.workflows.training.data import TrainingData
from covmonai.workflows.training.ending import Trained, finish_run, save_splits
from covmonai.workflows.training.run_folder import RunFolder
from covmonai.workflows.training.starting_weights import (
    Start,
    load_starting_weights,
    parent_of,
    suit_settings_to_start,
)
from covmonai.workflows.training.trial import check_text, try_one_batch, try_one_case

logger = logging.getLogger(__name__)

_READ_BY_THE_RUN = {"val_interval", "patience"}


def train(bundle: str | Path, data: str | Path, output_dir: str | Path, **settings: Any) -> dict[str, Any]:
    """Train a bundle on ``data``, leave the trained bundle in ``output_dir``, and return its ``run.json``.

    The same call again resumes a run that was stopped, and leaves a finished one as it is.

    Args:
        bundle: a bundle's name or folder.
        data: a manifest, or a folder of labelled images.
        output_dir: a new folder.
        settings: values for the keys at the top of the bundle's ``train.json``, such as ``epochs=20``.
            ``recipe="paper"`` first lays its ``paper.json`` over them.
    """
    return run_training(Config.open(Bundle.find(bundle), "train", dataset_dir=data, output_dir=output_dir, **settings))


def run_training(
    config: Config, begin: Callable[[Config, Bundle | None], Start] = load_starting_weights
) -> dict[str, Any]:
    """Check everything that can be checked, and only then touch the output folder and train.

    ``begin`` gives the network its first weights. With ``folds`` but no ``fold``, every fold is trained.
    """
    if not config["dataset_dir"]:
        raise UsageError("Say where the data is, with --dataset_dir.")
    if config.get("folds") and config.get("fold") is None:
        return cross_validate(config, run_training)
    folder = RunFolder(config["output_dir"])
    config = folder.continuing(config)
    suit_settings_to_start(config)
    data: TrainingData = config["data"]
    if data.classes:
        config.pin("data", data)
        config.set("num_classes", len(data.classes))
    identity = run_identity(config, data.split)
    folder.require_same_run(identity)
    require_same(identity, "data or settings")
    if (record := from_leader(folder.record)).get("finished"):
        logger.info("%s holds this run, finished. Nothing was changed.", folder.path)
        folder.drop_checkpoint()
        return record

    torch.manual_seed(config["seed"])
    start = begin(config, parent_of(config))
    facts = [f"Settings: {_settings_in_use(config)}.", *describe(data.split), start.sentence]
    logger.info("Training %s on %s.\n%s", config.bundle.name, config["device"], "\n".join(facts))
    trainer = _checked_trainer(config, start)
    if rank() > 0:
        follow(trainer)
        return from_leader({})
    read_every_case(config)
    supervisor = Supervisor(
        trainer,
        config["validate::evaluator"] if data.val else None,
        folder.checkpoint,
        val_interval=config["val_interval"],
        patience=config["patience"],
        score_start=start.is_whole,
    )
    findings = quick_audit(data.split)
    logger.info("%s", verdict(findings))
    distribute(trainer)

    with folder.claim(identity):
        save_splits(data.split, start.origin, folder.path)
        with show_progress(supervisor, folder.path / "tensorboard"), blaming("Training"):
            weights = supervisor.run()
        history, kept = supervisor.history, supervisor.best_epoch
        draw_curves(history, kept, folder.path / "curves.png")
        steps = len(history) * len(trainer.loader)
        trained = Trained(weights, steps, history, kept, supervisor.start_scores, supervisor.halfway_scores)
        finish_run(config, folder, data.split, start, trained, findings, facts, kept_epoch=kept, history=history)
    return from_leader(folder.record)


def run_identity(config: Config, split: Split) -> dict[str, Any]:
    """All that makes two runs the same run."""
    parent = parent_of(config)
    return {
        "bundle": config.bundle.name,
        "data and split": split.digest(),  # not "data", which is a key of the recipe
        "init_from": parent and parent.weights_sha256,
        "pretrained": bool(config.get("pretrained")),
        **config.recipe,
    }


def describe(split: Split) -> list[str]:
    """Lines on a split, for the terminal and the card."""
    sizes = ", ".join(f"{len(samples)} {part}" for part, samples in split.parts.items())
    return [f"Images: {sizes}.", *split.notes]


def read_every_case(config: Config) -> None:
    """Fill the cache, so that a bad case stops the run before it trains."""
    data = config["data"]
    _ = SliceStore(data.val + data.test, config["preprocessing"]).slices
    _ = getattr(store := config["train::dataset"], "pixels", store).slices


def _checked_trainer(config: Config, start: Start) -> FastTrainer:
    check_text(config)
    try_one_case(config)
    trainer: FastTrainer = config["train::trainer"]
    try_one_batch(trainer)
    if start.is_whole and config.bundle.metadata.finds_lungs:  # or, without lung masks, it would forget the lungs
        trainer.teacher = copy.deepcopy(trainer.network).eval().requires_grad_(False)
    return trainer


def _settings_in_use(config: Config) -> str:
    used = keys_needed_by(config.content, "train", "validate") | _READ_BY_THE_RUN
    return ", ".join(f"{key}={value}" for key, value in config.settings.items() if key in used - PATHS)
