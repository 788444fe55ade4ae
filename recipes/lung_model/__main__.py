"""Cross-validate and train lung_ct_quantification. The same command again goes on where it stopped."""

import argparse
import json
import logging
import shutil
import sys
from pathlib import Path

from covmonai.data.sample import Sample
from covmonai.data.split import Split
from covmonai.engines.memory import claim_process, reusing_memory
from covmonai.io.atomic import write_json
from covmonai.workflows.bundle.folder import DEFAULT_BUNDLE, Bundle
from recipes.lung_model.scores import score_fold, score_unseen
from recipes.lung_model.sources import FOLDS, load_series, volume_files
from recipes.lung_model.summary import summarise
from recipes.lung_model.training import Weights, train
from recipes.shipping import set_weights

ROUNDS = 120
STAGES = ("folds", "final", "score", "install")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/train_lung_model", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets that the model card lists")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the runs and scores.json")
    parser.add_argument("--steps", nargs="+", choices=STAGES, default=STAGES[:3], help="install replaces the weights")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the length of each run")
    parser.add_argument("--folds", type=int, nargs="+", choices=range(FOLDS), default=range(FOLDS))
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data, output, shipped = args.data, args.output.absolute(), Bundle.find(DEFAULT_BUNDLE)
    folds, final = {fold: output / f"fold{fold}" for fold in args.folds}, output / "final"
    claim_process()

    runs = (folds if "folds" in args.steps else {}) | ({FOLDS: final} if "final" in args.steps else {})
    for fold, run in runs.items():
        series = [one for one in load_series(data, output / "slices.pt") if one.fold != fold]
        with reusing_memory():
            write_run(train(series, args.rounds, run.with_suffix(".ckpt")), shipped, run)
    if "score" in args.steps:
        cases = [case for fold, run in folds.items() if run.exists() for case in score_fold(run, fold, data)]
        summary = {"held_out": summarise(cases)} if cases else {}
        summary |= {"final_model": score_unseen(final, data)} if final.exists() else {}
        write_json(output / "scores.json", {"version": 2, **summary, "cases": cases})
        sys.stdout.write(json.dumps(summary, indent=2) + "\n")
    if "install" in args.steps:
        set_weights(shipped, Bundle.find(final).read_weights())
        Split([Sample(path) for path in volume_files(data)], [], []).save(shipped.root / "split.json")


def write_run(weights: Weights, shipped: Bundle, run: Path) -> None:
    """Write the shipped bundle with other weights."""
    shutil.copytree(shipped.root, run, ignore=shutil.ignore_patterns("split.json"), dirs_exist_ok=True)
    set_weights(Bundle(run), weights)


if __name__ == "__main__":
    main()
