"""What happens between epochs: validation, the best weights, early stopping and checkpoints."""

import logging
import time
from pathlib import Path

import torch
from ignite.engine import Events

from covmonai.engines.trainer import FastTrainer
from covmonai.engines.validator import CaseValidator
from covmonai.errors import CovmonaiError
from covmonai.io.atomic import atomic_path

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1
CHECKPOINT_TIME_FRACTION = 0.1
type Weights = dict[str, torch.Tensor]


def save_tensors(content: object, path: Path) -> None:
    """`torch.save`, atomically. Through a Python file, a full disk is an `OSError` and not a failed C++ assertion."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            raise (error.__context__ or error) from None


def _rank(scores: dict[str, float]) -> list[float]:
    return [next(iter(scores.values()), 0.0), -scores.get("loss", 0.0)]  # accuracy often ties on few cases


class Supervisor:
    """Runs a trainer to its end, from its last checkpoint if there is one.

    A checkpoint follows each epoch, unless writing them would take over a tenth of the time. Training is repeatable,
    so the few epochs since the last one come out the same again.

    Args:
        trainer: what to run.
        validator: scores the weights; without one, the last epoch's are kept.
        checkpoint: the file to resume from and write to.
        val_interval: epochs between validations. The last epoch is always validated.
        patience: stop after this many validations without a better score; None never stops early.
        score_start: score the starting weights as epoch 0, and keep them unless a later epoch beats them. The
            mean of the two is then scored too, and kept if it is better still: it forgets less on a few scans.
    """

    def __init__(
        self,
        trainer: FastTrainer,
        validator: CaseValidator | None,
        checkpoint: Path,
        *,
        val_interval: int = 1,
        patience: int | None = None,
        score_start: bool = False,
    ) -> None:
        self.trainer, self.validator, self.checkpoint = trainer, validator, checkpoint
        self.val_interval, self.patience = val_interval, patience
        self.history: list[dict[str, float]] = []
        self.score_start, self.start_scores = score_start, dict[str, float]()
        self.halfway_scores: dict[str, float] = {}  # empty unless that mean was kept
        self.best_epoch = 0
        self._best_weights: Weights = {}
        self._best_rank: list[float] = []
        self._next_checkpoint = 0.0
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_clock)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)

    def run(self) -> Weights:
        """Train, and return the best weights."""
        start = self._copy_weights() if self.score_start and self.validator else {}
        if self.checkpoint.exists():
            self._resume()
        elif self.score_start and self.validator:
            self.start_scores = self.validator.scores(0)
            self._keep_if_best(self.start_scores)
        if not self._is_over():
            self.trainer.run()
        if not self._best_weights:  # a user's handler stopped the run before its first validation
            self._keep_if_best({})
        if start and self.best_epoch and self.validator:
            self._try_halfway(start, self.validator)
        return self._best_weights

    def _try_halfway(self, start: Weights, validator: CaseValidator) -> None:
        means = {
            name: (start[name] + best) / 2 for name, best in self._best_weights.items() if best.is_floating_point()
        }
        self.trainer.network.load_state_dict(halfway := self._best_weights | means)
        if _rank(scores := validator.scores(self.best_epoch)) > self._best_rank:
            self._best_weights, self.halfway_scores = halfway, scores

    def _start_clock(self) -> None:
        self._epoch_start = time.perf_counter()

    def _finish_epoch(self) -> None:
        state = self.trainer.state
        row = {"epoch": state.epoch, "loss": state.metrics["loss"], "seconds": time.perf_counter() - self._epoch_start}
        self.history.append(row)
        if state.epoch == state.max_epochs or (self.validator and state.epoch % self.val_interval == 0):
            with self.trainer.weights_to_keep():
                scores = self.validator.scores(state.epoch) if self.validator else {}
                row |= {f"val_{name}": value for name, value in scores.items()}
                self._keep_if_best(scores)
        if self._is_over():
            self.trainer.terminate()
        elif time.monotonic() >= self._next_checkpoint:
            self._save()

    def _keep_if_best(self, scores: dict[str, float]) -> None:
        rank = _rank(scores)
        if rank > self._best_rank or not self._best_rank[0]:  # a Dice of 0 ranks nothing, so keep the latest
            self.best_epoch, self._best_rank = self.trainer.state.epoch, rank
            self._best_weights = self._copy_weights()

    def _copy_weights(self) -> Weights:
        return {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in self.trainer.network.state_dict().items()
        }

    def _is_over(self) -> bool:
        state = self.trainer.state
        waited = (state.epoch - self.best_epoch) // self.val_interval
        return state.epoch >= state.max_epochs or bool(self._best_weights and self.patience and waited >= self.patience)

    def _save(self) -> None:
        start = time.monotonic()
        content = {
            "format": CHECKPOINT_FORMAT,
            "trainer": self.trainer.progress_state(),
            "history": self.history,
            "start_scores": self.start_scores,
            "best": [self.best_epoch, self._best_rank, self._best_weights],
        }
        save_tensors(content, self.checkpoint)
        self._next_checkpoint = start + (time.monotonic() - start) / CHECKPOINT_TIME_FRACTION

    def _resume(self) -> None:
        try:
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except Exception as error:  # torch raises many kinds for a damaged file
            raise CovmonaiError(f"{self.checkpoint} is damaged. Delete it to train from the start.") from error
        if saved["format"] > CHECKPOINT_FORMAT:
            raise CovmonaiError(f"{self.checkpoint} was written by a newer covmonai. Upgrade to resume it.")
        self.trainer.resume(saved["trainer"])
        self.history[:] = saved["history"]
        self.start_scores = saved.get("start_scores", {})
        self.best_epoch, self._best_rank, self._best_weights = saved["best"]
        logger.info("Resuming after epoch %d.", self.trainer.state.epoch)
