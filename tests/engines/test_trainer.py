import copy

import pytest
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.losses import DiceLoss

from covmonai.engines import SliceBatchInferer, make_loss
from covmonai.engines.supervisor import Supervisor, save_tensors
from covmonai.engines.validator import CaseScores
from covmonai.errors import CovmonaiError
from tests.engines.builders import flat, tiny_config


class Killed(BaseException):
    pass


def supervise(config, checkpoint, **options):
    return Supervisor(config["train::trainer"], config["validate::evaluator"], checkpoint, **options)


def kill_at(trainer, iteration):
    @trainer.on(Events.ITERATION_COMPLETED(once=iteration))
    def kill():
        raise Killed


def test_the_fast_step_makes_the_updates_of_monais_plain_trainer(ct_phantoms):
    config = tiny_config(ct_phantoms, precision="float32", dropout=0.0, zoom=0.0, epochs=1)
    network, loader = copy.deepcopy(config["network_def"]), config["train::dataloader"]
    start = flat(network.state_dict())
    loader.epoch = 1
    batches = [{key: tensor.float() for key, tensor in batch.items()} for batch in loader]
    loss = DiceLoss(sigmoid=True, squared_pred=True, batch=True, smooth_nr=1, smooth_dr=1)
    SupervisedTrainer("cpu", 1, batches, network, torch.optim.Adam(network.parameters(), 1e-3), loss).run()
    config["train::trainer"].run()
    plain, fast = flat(network.state_dict()) - start, flat(config["network_def"].state_dict()) - start
    assert (fast - plain).norm() < 0.02 * plain.norm()
    assert isinstance(config["train::trainer"], SupervisedTrainer)
    assert isinstance(config["validate::evaluator"], SupervisedEvaluator)


@pytest.mark.parametrize("optimizer", ["adam", "nadam"])
def test_a_killed_run_ends_exactly_as_an_unbroken_one(ct_phantoms, tmp_path, optimizer):
    settings = {"epochs": 3, "schedule": "cosine", "average_decay": 0.9, "optimizer": optimizer}
    unbroken = supervise(tiny_config(ct_phantoms, **settings), tmp_path / "a.pt")
    expected = unbroken.run()
    killed = supervise(tiny_config(ct_phantoms, **settings), tmp_path / "b.pt")
    kill_at(killed.trainer, killed.trainer.state.epoch_length + 2)
    with pytest.raises(Killed):
        killed.run()
    resumed, epochs = supervise(tiny_config(ct_phantoms, **settings), tmp_path / "b.pt"), []
    resumed.trainer.add_event_handler(Events.EPOCH_STARTED, lambda engine: epochs.append(engine.state.epoch))
    assert torch.equal(flat(resumed.run()), flat(expected))
    assert epochs == [2, 3]
    assert [row["loss"] for row in resumed.history] == [row["loss"] for row in unbroken.history]


def test_the_best_epoch_is_kept_and_patience_stops_the_run(ct_phantoms, tmp_path):
    config, seen = tiny_config(ct_phantoms, epochs=50), []

    class Scripted:
        def scores(self, epoch):
            seen.append(flat(config["network_def"].state_dict()))
            return {"dice": [0.1, 0.5, 0.4, 0.5][epoch - 1]}

    supervisor = Supervisor(config["train::trainer"], Scripted(), tmp_path / "c.pt", patience=2)
    assert torch.equal(flat(supervisor.run()), seen[1])
    assert (supervisor.best_epoch, len(supervisor.history)) == (2, 4)


@pytest.mark.parametrize(("halfway_dice", "kept"), [(0.7, 2), (0.5, 1)])
def test_a_fine_tune_keeps_its_mean_with_the_start_if_that_is_better(ct_phantoms, tmp_path, halfway_dice, kept):
    config, seen = tiny_config(ct_phantoms, epochs=1), []

    class Scripted:
        def scores(self, epoch):
            seen.append(flat(config["network_def"].state_dict()))
            return {"dice": [0.4, 0.6, halfway_dice][len(seen) - 1]}

    supervisor = Supervisor(config["train::trainer"], Scripted(), tmp_path / "c.pt", score_start=True)
    assert torch.equal(flat(supervisor.run()), seen[kept])
    assert torch.equal(seen[2], (seen[0] + seen[1]) / 2)
    assert supervisor.halfway_scores == ({"dice": 0.7} if kept == 2 else {})


@pytest.mark.parametrize("lesion", [0, 1])
def test_validation_that_tells_nothing_keeps_the_last_weights(ct_phantoms, tmp_path, lesion):
    class Blind:
        def scores(self, epoch):
            scores = CaseScores()
            scores.update((torch.tensor([[[[epoch - 2.5, -1.0]]]]), torch.tensor([[[[0, lesion]]]])))
            return scores.compute()

    supervisor = Supervisor(tiny_config(ct_phantoms, epochs=4)["train::trainer"], Blind(), tmp_path / "c", patience=1)
    supervisor.run()
    assert supervisor.best_epoch == 4


def test_validation_is_dice_by_whole_volume(ct_phantoms):
    config = tiny_config(ct_phantoms, fractions=[0.5, 0.5, 0])
    validator = config["validate::evaluator"]
    validator.network = torch.nn.Conv2d(1, 1, 1)
    validator.network.load_state_dict({"weight": torch.ones(1, 1, 1, 1), "bias": torch.tensor([-0.3])})
    validator.inferer = SliceBatchInferer("float32")
    masks = [(case["image"] > 0.3, case["label"] > 0) for case in validator.dataset if case["label"].any()]
    expected = torch.stack([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]).mean()
    assert validator.scores()["dice"] == pytest.approx(float(expected), abs=1e-4)


def test_a_loss_that_is_not_finite_stops_the_run_before_any_checkpoint(ct_phantoms, tmp_path):
    with pytest.raises(CovmonaiError, match=r"loss became nan in epoch 1"):
        supervise(tiny_config(ct_phantoms, learning_rate=1e30), tmp_path / "c.pt").run()
    assert not list(tmp_path.iterdir())


def test_the_cosine_schedule_spans_the_trainers_own_epochs(ct_phantoms):
    trainer, rates = tiny_config(ct_phantoms, schedule="cosine", epochs=1, batch_size=2)["train::trainer"], []
    trainer.state.max_epochs = 2
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run()
    assert rates[0] < 5e-4 and max(rates) > 9e-4 and rates[-1] < 1e-5
    assert rates[len(rates) // 2] == pytest.approx(5e-4, rel=0.1)


def test_class_weight_makes_lesion_and_background_count_alike(ct_phantoms):
    store = tiny_config(ct_phantoms)["train::dataset"]
    masks = torch.from_numpy(store.slices.labels.read((store.slices.targets > 0).nonzero()[0].tolist()))
    logit = torch.zeros((), requires_grad=True)
    make_loss("cross_entropy", store, "cpu", class_weight=True)(logit.expand(masks.shape), masks).backward()
    assert logit.grad == pytest.approx(0, abs=1e-4)


def test_the_default_loss_pulls_a_network_back_from_marking_everything(ct_phantoms):
    masks, logit = torch.zeros(2, 1, 32, 32, dtype=torch.uint8), torch.tensor(2.0, requires_grad=True)
    masks[..., :6, :] = 1
    tiny_config(ct_phantoms)["train::trainer"].loss_function(logit.expand(masks.shape), masks).backward()
    assert logit.grad > 0


def test_a_failed_save_leaves_the_old_file(tmp_path):
    save_tensors({"x": torch.ones(1)}, tmp_path / "c.pt")
    with pytest.raises(Exception, match=r"pickle|local object"):
        save_tensors({"x": lambda: 0}, tmp_path / "c.pt")
    assert [path.name for path in tmp_path.iterdir()] == ["c.pt"]
    assert torch.load(tmp_path / "c.pt") == {"x": torch.ones(1)}


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_the_inferer_gives_what_the_plain_network_gives_slice_by_slice(precision, tolerance):
    network, volumes = torch.nn.Conv2d(2, 3, 3, padding=1), torch.rand(2, 2, 5, 300, 300)
    expected = torch.stack([network(volumes[:, :, k]) for k in range(5)], dim=2)
    torch.testing.assert_close(SliceBatchInferer(precision)(volumes, network), expected, atol=tolerance, rtol=0)
