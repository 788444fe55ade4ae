"""The one end of a run, central or federated: publish, score, judge and record it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covmonai.audit import verdict
from covmonai.audit.finding import Finding
from covmonai.data.modality import learned_modalities
from covmonai.data.splits import Split
from covmonai.engines.supervisor import Weights
from covmonai.io.atomic import write_json
from covmonai.measures.intervals import Estimate
from covmonai.workflows.bundle.config import Config
from covmonai.workflows.bundle.folder import Bundle, read_json
from covmonai.workflows.bundle.publish import publish, write_model_card
from covmonai.workflows.evaluation.held_out import score_held_out
from covmonai.workflows.evaluation.scoring import LABEL_SETTINGS
from covmonai.workflows.training import outcome
from covmonai.workflows.training.run_folder import RunFolder
from covmonai.workflows.training.starting_weights import Start

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """What training left. ``history`` has a row an epoch, and ``start_scores`` are the validation scores of epoch 0.

    With ``halfway_scores``, the weights are the mean of the kept epoch's and the starting ones.
    """

    weights: Weights
    steps: int
    history: Sequence[Mapping[str, float]] = ()
    kept_epoch: int | None = None
    start_scores: Mapping[str, float] = field(default_factory=dict)
    halfway_scores: Mapping[str, float] = field(default_factory=dict)

    def validation(self, key: str) -> float | None:
        """A validation score of the weights that were kept."""
        if self.halfway_scores:
            return self.halfway_scores.get(key)
        if self.kept_epoch == 0:
            return self.start_scores.get(key)
        return next((row.get(f"val_{key}") for row in self.history if row["epoch"] == self.kept_epoch), None)


def finish_run(
    config: Config,
    folder: RunFolder,
    split: Split,
    start: Start,
    trained: Trained,
    findings: Sequence[Finding],
    facts: Sequence[str],
    **record: Any,
) -> None:
    """Leave a complete bundle in the folder. ``facts`` open its card, and ``record`` goes into its ``run.json``."""
    classes = config["data"].classes
    key, title = outcome.main_score(classes)
    save_splits(split, start.origin, folder.path)
    learned = _learned_from(config)
    bundle = publish(config, trained.weights, folder.path, classes=classes, learned=learned, origin=start.origin)
    scores, lines = score_held_out(bundle, split, config["device"])
    if trained.kept_epoch:
        halfway = ", averaged with the starting weights" if trained.halfway_scores else ""
        lines.insert(0, f"Kept the weights of epoch {trained.kept_epoch} of {len(trained.history)}{halfway}.")
    lines.append(verdict(findings))
    if start.is_whole and start.origin:
        record["fine_tuning"] = _before_and_after(config, split, start.origin, trained, scores, key)
        lines += outcome.before_and_after(title, record["fine_tuning"], kept_start=trained.kept_epoch == 0)

    warnings, validated = outcome.shortcut_warning(findings), trained.validation(key)
    if key in scores or validated is not None:
        score, part = (scores[key], "test") if key in scores else (Estimate(validated or 0, None, None), "validation")
        sentence, record["learned"] = outcome.beside_trivial(score, classes, part)
        if record["learned"]:
            lines.append(sentence)
        else:
            warnings.insert(0, outcome.did_not_learn(sentence, trained.history, classes, trained.steps))
    write_json(bundle.config_path("metadata"), bundle.metadata.updated(warnings=warnings or None).content)
    parameters = sum(parameter.numel() for parameter in config["network_def"].parameters())
    network = f"Network: {_network_name(config)}, with {parameters:,} parameters."
    write_model_card(config.bundle, folder.path, [*(f"**{text}**" for text in warnings), network, *facts, *lines])
    test = {name: estimate.value for name, estimate in scores.items()}
    folder.finish({"test": test, "audit": [each.as_dict() for each in findings], "parameters": parameters, **record})
    logger.info("%s\nThe trained bundle is in %s.", "\n".join([*lines, *warnings]), folder.path)


def save_splits(split: Split, origin: Bundle | None, folder: Path) -> None:
    """Record what a run learns from, and what the weights that it starts from did."""
    split.save(folder / "split.json")
    for inherited in map(read_json, origin.split_paths if origin else []):
        write_json(folder / f"split-{inherited['digest'][:12]}.json", inherited)


def _before_and_after(
    config: Config, split: Split, origin: Bundle, trained: Trained, scores: Mapping[str, Estimate], key: str
) -> dict[str, dict[str, float]]:
    pairs = {}
    if key in trained.start_scores and (after := trained.validation(key)) is not None:
        pairs["validation"] = {"before": trained.start_scores[key], "after": after}
    labels = {name: config.get(name) for name in LABEL_SETTINGS}
    if key in scores and key in (before := score_held_out(origin, split, config["device"], **labels)[0]):
        pairs["test"] = {"before": before[key].value, "after": scores[key].value}
    return pairs


def _network_name(config: Config) -> str:
    definition, built = config.content["network_def"], type(config["network_def"]).__name__
    by_name = isinstance(definition, Mapping) and definition.get("name") == "@network"
    return f"{config['network']} ({built})" if by_name else built


def _learned_from(config: Config) -> dict[str, list[str]]:
    """What kinds of images the config trains on, for the metadata."""
    store = config["train::dataset"]
    slices = getattr(store, "pixels", store).slices
    volumes_in = "as stored" if config.get("window", "fixed") is None else "HU"
    return {
        "trained_on": sorted(slices.kinds),
        "modalities": learned_modalities(slices.modalities, config.bundle.modality),
        "intensities": [volumes_in if kind == "volume" else "grey" for kind in sorted(slices.kinds)],
    }
