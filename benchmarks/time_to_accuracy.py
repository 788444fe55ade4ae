"""Time to accuracy: how soon each bundle's defaults reach the best score of stock MONAI with the paper's recipe.

The papers' recipes take hours on a CPU, so stock MONAI gets a budget of training time, and its best validation score
within that is the one to reach. If it has learned nothing by then, the score to reach is the least that counts as
learning, and the ratio is a lower bound. Only training counts on either side: not reading data or validating.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from unittest.mock import patch

import torch
from ignite.engine import Events

from benchmarks.inputs import REAL_DATA, lesion_data, pictures_for
from benchmarks.processes import in_new_process
from benchmarks.stock import StockRecipe, StockTrainer
from benchmarks.stock_recipes import stock_recipe
from benchmarks.training import open_training
from covmonai.data.store import SliceStore
from covmonai.engines.inferer import SliceBatchInferer
from covmonai.engines.memory import claim_process, reusing_memory
from covmonai.engines.validator import CaseValidator
from covmonai.workflows.bundle.config import Config
from covmonai.workflows.bundle.folder import DEFAULT_BUNDLE, Bundle, shipped_names
from covmonai.workflows.training.outcome import LEAST_DICE, LEAST_SKILL
from covmonai.workflows.training.run import read_every_case
from covmonai.workflows.training.starting_weights import load_starting_weights

BUDGET_VARIABLE, USUAL_BUDGET, QUICK_BUDGET = "STOCK_SECONDS", 600, 15
CHECKS = 3  # of stock MONAI's score, evenly within its budget
PICTURES = 400
type Curve = list[tuple[float, float, int]]  # seconds, score and images so far


def rows(quick: bool) -> Iterator[dict]:
    budget = float(os.environ.get(BUDGET_VARIABLE, QUICK_BUDGET if quick else USUAL_BUDGET))
    for bundle in shipped_names():
        if bundle != DEFAULT_BUNDLE:
            yield in_new_process(_row, bundle, budget, PICTURES // 4 if quick else PICTURES)


def _row(bundle: str, budget: float, pictures: int) -> dict:
    claim_process()
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, COVMONAI_CACHE=name):
        data = lesion_data(Path(name)) if "segmentation" in bundle else pictures_for(bundle, pictures, Path(name))
        split = {
            "fractions": [0.75, 0.25, 0],
            **({} if "segmentation" in bundle else {"pretrained": REAL_DATA.is_dir()}),
        }
        stock, planned = _stock_curve(open_training(bundle, data.path, **split), budget)
        seconds, best, images = max(stock, key=lambda point: (point[1], -point[0]))
        target = max(best, LEAST_DICE if "segmentation" in bundle else (1 + LEAST_SKILL) / 2)
        if best < target:
            seconds, _, images = stock[-1]
        ours = _our_curve(Config.open(Bundle.find(bundle), "train", dataset_dir=data.path, **split), target)
        engine = _engine_rate(open_training(bundle, data.path, **split)) / (images / seconds)
    reached = ours[-1][1] >= target
    ratio = seconds / ours[-1][0] if reached else None
    return {
        "name": f"time to accuracy {bundle}",
        **{"ours": ours[-1][0], "baseline": seconds, "ratio": ratio, "unit": "s", "data": data.name},
        **{"baseline_score": best, "our_score": ours[-1][1], "fraction_of_recipe": min(1.0, stock[-1][2] / planned)},
        **{"engine_ratio": engine, "recipe_ratio": ratio and ratio / engine, "is_lower_bound": best < target},
    }


def _scorer(config: Config) -> Callable[[], float]:
    store = config["validate::dataset"]
    validator = CaseValidator(config["device"], store, config["network_def"], SliceBatchInferer())
    return lambda: next(iter(validator.scores().values()))


def _start(config: Config) -> None:
    torch.manual_seed(0)
    load_starting_weights(config, None)
    read_every_case(config)


def _stock_curve(config: Config, budget: float) -> tuple[Curve, int]:
    """The curve, and the images that the whole recipe would take."""
    _start(config)
    store = config["train::dataset"]
    pixels: SliceStore = getattr(store, "pixels", store)
    views = getattr(store, "views", lambda image: [image])
    slices = [
        {"image": view, "label": label.float() if label.ndim else label}
        for case in pixels
        for image, label in zip(
            case["image"].unbind(1), case["label"].unbind(min(1, case["label"].ndim - 1)), strict=True
        )
        if not label.ndim or label.any()
        for view in views(image)
    ]
    frozen = StockRecipe(config["network_def"], torch.nn.CrossEntropyLoss(), learning_rate=config["learning_rate"])
    size, score = min(config["batch_size"], len(slices)), _scorer(config)
    trainer = StockTrainer(frozen if pixels is not store else stock_recipe(config), slices, size, config["device"])
    planned = config["epochs"] * (config["steps"] or len(slices) // size)
    batches, curve, seconds, steps = chain.from_iterable(repeat(trainer.loaders[0])), [], 0.0, 0
    for check in range(1, CHECKS + 1):
        start = time.perf_counter()
        while steps < planned and (not steps or seconds + time.perf_counter() - start < budget * check / CHECKS):
            trainer.epoch(islice(batches, 1))
            steps += 1
        seconds += time.perf_counter() - start
        curve.append((seconds, score(), steps * size))
    return curve, planned * size


def _our_curve(config: Config, target: float) -> Curve:
    """Train at the defaults until the score is reached. Building the trainer counts: it runs a frozen backbone."""
    _start(config)
    score, curve, clock = _scorer(config), [], {"start": time.perf_counter()}
    trainer = config["train::trainer"]

    def check() -> None:
        seconds = time.perf_counter() - clock["start"]
        with trainer.weights_to_keep():
            curve.append((seconds, score(), trainer.state.iteration * trainer.loader.batch_size))
        clock["start"] = time.perf_counter() - seconds
        if curve[-1][1] >= target:
            trainer.terminate()

    trainer.add_event_handler(Events.EPOCH_COMPLETED, check)
    trainer.run()
    return curve


def _engine_rate(config: Config) -> float:
    """Images a second of our engine on the paper's recipe. A frozen backbone's one pass is shared among its epochs."""
    _start(config)
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, COVMONAI_CACHE=empty):
        start = time.perf_counter()
        trainer = config["train::trainer"]
        once = time.perf_counter() - start
    batch = next(iter(trainer.loader))
    with reusing_memory():  # as the trainer's run does
        for _ in range(2):  # the first step picks kernels
            start = time.perf_counter()
            trainer.eager_step(batch["image"], batch["label"]).item()
            seconds = time.perf_counter() - start
    a_step = seconds + once / (trainer.loader.epochs * len(trainer.loader))
    return trainer.loader.batch_size / a_step
