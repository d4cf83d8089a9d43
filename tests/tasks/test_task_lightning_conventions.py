"""What someone who knows Lightning would try gives the result that they expect."""

import json

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger

import lit_seq
from lit_seq import UserError
from tests import toys
from tests.runs import harness

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training")


def fit(model, *callbacks, data=None, **settings):
    usual = {"max_steps": 3, "limit_val_batches": 0, "enable_checkpointing": False}
    trainer = harness.trainer(callbacks=list(callbacks), **usual | settings)
    trainer.fit(model, data or toys.pair_data())
    return trainer


class Watch(Callback):
    """Notes each step's rates and gradient, as a user's callback sees them."""

    def __init__(self):
        self.rates, self.gradients = [], []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.rates.append([group["lr"] for group in optimizer.param_groups])
        self.gradients.append({name: weight.grad.clone() for name, weight in task.named_parameters()})


class WithTerm(lit_seq.Translator):
    def __init__(self):
        super().__init__(toys.transformer())
        self.w = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, index):
        return super().training_step(batch, index) + 0.1 * self.w**2


@pytest.mark.parametrize(("ranks", "accumulate"), [(1, 1), (2, 2)])
def test_a_term_added_in_the_training_step_gets_its_own_gradient(ranks, accumulate):
    def gradient():
        fit(WithTerm(), watch := Watch(), max_steps=1, accumulate_grad_batches=accumulate)
        return watch.gradients[0]["w"].item()

    assert harness.on_ranks(ranks, gradient) == pytest.approx([0.2] * ranks)


class FirstTokens(lit_seq.LanguageModel):
    """It counts neither tokens nor lines."""

    def loss(self, step, weights):
        mask = step.batch.mask[:, :3]
        return (step.token_losses(step.output.hidden)[:, :3] * mask).sum(), int(mask.sum())


def test_any_other_count_gives_the_mean_over_all_ranks():
    def gradient(batch_size):
        torch.manual_seed(0)
        data = lit_seq.LinesDataModule(["ant", " ".join(toys.WORDS)], ["bee"], batch_size=batch_size)
        fit(FirstTokens(lit_seq.LSTM(8, dropout=0.0)), watch := Watch(), data=data, max_steps=1)
        return watch.gradients[0]

    for of_rank in harness.on_ranks(2, lambda: gradient(1)):
        torch.testing.assert_close(of_rank, gradient(2))


@pytest.mark.parametrize("decay", [None, 0.5])
def test_whoever_configures_the_optimizer_owns_the_rates(decay, caplog):
    class Own(lit_seq.Translator):
        def configure_optimizers(self):
            groups = [{"params": self.network.parameters(), "lr": 3e-4}, {"params": [self.head.bias], "lr": 1e-5}]
            optimizer = torch.optim.AdamW(groups)
            if decay is None:
                return optimizer
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    fit(Own(toys.transformer()), watch := Watch())
    assert watch.rates == [pytest.approx([rate * (decay or 1) ** step for rate in (3e-4, 1e-5)]) for step in range(3)]
    assert "AdamW, at the rates of configure_optimizers" in caplog.text


@pytest.mark.parametrize("budget", [{"max_steps": 6}, {"max_steps": -1, "max_epochs": 2}], ids=["steps", "epochs"])
def test_lightnings_tools_see_the_steps_own_rate_and_gradient(budget, tmp_path):
    monitor, watch = LearningRateMonitor("step"), Watch()
    trainer = fit(toys.translator(), monitor, watch, logger=CSVLogger(tmp_path), log_every_n_steps=1, **budget)
    rates = [groups[0] for groups in watch.rates]
    assert next(iter(monitor.lrs.values())) == pytest.approx(rates) and len(set(rates)) > 3
    norm = torch.nn.utils.get_total_norm(watch.gradients[-1].values())
    assert norm == pytest.approx(trainer.callback_metrics["gradient_norm"].item())


_EMPTY_HOOKS = [
    *(name for name in dir(LightningModule) if name.startswith("on_") and "model" not in name and name != "on_gpu"),
    *("setup", "teardown", "prepare_data", "configure_model", "configure_callbacks"),
]


@pytest.mark.parametrize("make", [harness.toy_translation, harness.toy_language])
def test_overriding_every_empty_hook_without_super_changes_no_run(make, tmp_path):
    hooks = {name: lambda self, *_, **__: None for name in _EMPTY_HOOKS if "transfer" not in name}
    parent = type(make()[0])
    overriding = type(f"Overriding{parent.__name__}", (parent,), hooks)

    def make_overriding():
        model, data = make()
        return overriding(model.network), data

    settings = {"max_steps": 6, "val_check_interval": 3}
    harness.fit(tmp_path / "plain", make, **settings)
    harness.stop_at(4, tmp_path / "overriding", make_overriding, **settings)
    harness.fit(tmp_path / "overriding", make_overriding, **settings)
    harness.assert_same_runs(tmp_path / "plain", tmp_path / "overriding")
    assert isinstance(lit_seq.load(tmp_path / "overriding"), overriding)


def test_a_hook_that_calls_super_runs_our_work_once(tmp_path):
    calls = []

    class Counting(lit_seq.AddOn):
        def start_run(self, task):
            calls.append("start")

        def load_run_state(self, state):
            calls.append("load")

    class Freezing(lit_seq.Translator):
        def configure_model(self):
            is_new = not self.has_vocabulary
            super().configure_model()
            if is_new:
                self.head.bias.requires_grad_(False)

        def on_load_checkpoint(self, checkpoint):
            super().on_load_checkpoint(checkpoint)

    def make():
        return Freezing(toys.transformer(), add_ons=[Counting()]), toys.pair_data()

    for steps in (1, 2):
        assert not harness.fit(tmp_path, make, max_steps=steps).head.bias.requires_grad
    assert calls == ["start", "start", "load"]


class WithMetric(lit_seq.Translator):
    def __init__(self, network: lit_seq.EncoderDecoder, top: int = 5):
        super().__init__(network)
        self.save_hyperparameters()

    def validation_step(self, batch, index):
        super().validation_step(batch, index)
        self.log("val_top5", float(self.hparams.top), batch_size=1)


def test_a_subclass_may_save_its_hyperparameters_and_stop_early_on_its_own_metric(tmp_path):
    def make():
        return WithMetric(toys.transformer(), top=3), toys.pair_data()

    harness.fit(tmp_path, make, EarlyStopping("val_top5", patience=1), max_steps=9, val_check_interval=1)
    assert harness.validated_steps(tmp_path) == [1, 2]
    assert [lit_seq.load(tmp_path / name).hparams.top for name in ("best.ckpt", "last.ckpt")] == [3, 3]


def test_hparams_hold_the_settings_and_no_text():
    model, data = toys.translator(), toys.pair_data(test="corpus/test")
    model.optimizer.lr = 0.5
    assert (model.hparams.label_smoothing, model.hparams.optimizer["init_args"]["lr"]) == (0.1, 0.5)
    assert (data.hparams.batch_tokens, data.hparams.test) == (60, "corpus/test")
    assert toys.pairs(60)[0][0] not in json.dumps(data.hparams)
    assert toys.text_data().hparams.bptt == 8


class Bigrams(LightningModule):
    def __init__(self, size):
        super().__init__()
        self.table = torch.nn.Embedding(size, size)
        self.rows, self.losses = [], []

    def training_step(self, batch, index):
        loss = F.cross_entropy(self.table(batch.inputs)[batch.mask], batch.targets[batch.mask])
        self.rows += batch.rows
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.3)


@pytest.mark.parametrize(
    "make", [toys.pair_data, toys.text_data, lambda: lit_seq.LinesDataModule(toys.lines(60), batch_size=8)]
)
def test_our_data_trains_a_plain_lightning_module(make):
    data = make()
    fit(model := Bigrams(len(data.vocabulary.target)), data=data, max_steps=20)
    assert sum(model.losses[-5:]) < sum(model.losses[:5]) - 1


def test_ranks_share_out_the_data_of_a_plain_module_in_the_order_of_the_seed():
    def rows(seed):
        seed_everything(seed)
        data = toys.pair_data()
        fit(model := Bigrams(len(data.vocabulary.target)), data=data, max_steps=-1, max_epochs=1)
        return model.rows

    def both_seeds_and_a_bare_loader():
        with pytest.raises(UserError, match="made for one rank"):
            fit(Bigrams(99), data=toys.pair_data().train_dataloader())
        return rows(1), rows(2)

    (first, other_seed), (second, _) = harness.on_ranks(2, both_seeds_and_a_bare_loader)
    assert sorted(first + second) == list(range(60)) and first != other_seed


def test_each_rank_of_a_plain_module_validates_on_real_rows():
    class Validated(Bigrams):
        def validation_step(self, batch, index):
            self.rows.append(list(batch.rows))

    def batches():
        harness.trainer().validate(model := Validated(99), toys.pair_data(batch_tokens=999), verbose=False)
        return model.rows

    (first,), (second,) = harness.on_ranks(2, batches)
    assert first and second and sorted(first + second) == list(range(7))


class Passes(lit_seq.AddOn):
    """Weighs the loss by a pass with dropout that it makes before each epoch."""

    def start_epoch(self, task):
        batch = next(task.data.some_training_batches())
        self.level = task.training_pass(batch).hidden.std().item()

    def weights(self, step):
        self.varies = not torch.equal(step.rerun().hidden, step.rerun().hidden)
        return torch.full_like(step.batch.mask, self.level, dtype=torch.float)


def test_a_rerun_has_dropout_during_its_warmup():
    fit(lit_seq.Translator(toys.transformer(dropout_warmup=9), add_ons=[passes := Passes()]), max_steps=1)
    assert passes.varies


def test_random_passes_before_an_epoch_repeat_in_a_resumed_run(tmp_path):
    def make():
        return lit_seq.Translator(toys.transformer(dropout_warmup=2), add_ons=[Passes()]), toys.pair_data(20)

    harness.fit(tmp_path / "whole", make, max_epochs=3)
    steps = harness.read(tmp_path / "whole" / "last.ckpt")["global_step"] // 3
    harness.stop_at(steps, tmp_path / "stopped", make, max_epochs=3)
    harness.fit(tmp_path / "stopped", make, max_epochs=3)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "stopped")
