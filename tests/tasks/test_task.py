import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision

import lit_seq
from lit_seq import UserError
from tests import toys
from tests.runs import harness

_UNEVEN = ["ant", " ".join(toys.WORDS * 12)]


class _Gradient(Callback):
    def on_train_batch_end(self, trainer, task, *_):
        self.values = torch.cat([parameter.grad.flatten() for parameter in task.parameters()])


def _gradient(batch_size, clip=None, **settings):
    torch.manual_seed(0)
    model = lit_seq.LanguageModel(lit_seq.LSTM(8, dropout=0.0), optimizer=lit_seq.SGD(clip=clip))
    data = lit_seq.LinesDataModule(_UNEVEN, ["bee"], batch_size=batch_size)
    usual = {"max_steps": 1, "precision": "64-true", "enable_checkpointing": False}
    harness.trainer(callbacks=[seen := _Gradient()], **usual | settings).fit(model, data)
    return seen.values


def test_uneven_batches_give_the_gradient_of_one_large_batch():
    whole = _gradient(2)
    for parts in (_gradient(1, accumulate_grad_batches=2), *harness.on_ranks(2, lambda: _gradient(1))):
        torch.testing.assert_close(parts, whole)


def test_the_trainers_clipping_replaces_the_optimizers():
    assert _gradient(2, clip=0.01).norm().item() == pytest.approx(0.01, rel=1e-3)
    assert _gradient(2, clip=0.01, gradient_clip_val=0.02).norm().item() == pytest.approx(0.02, rel=1e-3)
    assert _gradient(2, gradient_clip_val=1e-4, gradient_clip_algorithm="value").abs().max() == 1e-4


def test_a_second_fit_on_other_text_keeps_the_ids_trains_with_dropout_and_counts_afresh():
    toys.trainer(max_steps=1).fit(model := toys.language_model(), toys.text_data())
    tokens, seen, modes = model.vocabulary.target.tokens, model.tokens_seen, []
    watch = harness.At(1, lambda _, task: modes.append(task.training))
    data = toys.text_data(train=[line[::-1] for line in toys.lines(60)])
    toys.trainer(max_steps=1, callbacks=[watch], enable_checkpointing=False).fit(model.eval(), data)
    assert (model.vocabulary.target.tokens, model.tokens_seen, modes) == (tokens, seen, [True])


def test_the_wrong_data_or_no_training_is_explained():
    with pytest.raises(UserError, match="needs a ParallelDataModule"):
        toys.trainer(max_steps=1).fit(toys.translator(), toys.text_data())
    with pytest.raises(UserError, match="not trained"):
        toys.translator().translate(["ant"])


@pytest.mark.parametrize("kind", [lit_seq.SGD, lit_seq.Muon])
def test_lr_scales_multiply_the_steps_of_the_weights_that_they_name(kind):
    def steps(**scales):
        torch.manual_seed(0)
        model = lit_seq.Translator(toys.transformer(), optimizer=kind(lr=0.1, **scales)).double()
        model.set_vocabulary(toys.pair_data().vocabulary)
        before = {name: weight.clone() for name, weight in model.named_parameters()}
        toys.trainer(max_steps=1, limit_val_batches=0, precision="64-true").fit(model, toys.pair_data())
        return {name: weight - before[name] for name, weight in model.named_parameters()}

    plain, scaled = steps(), steps(lr_scales={"network": 2, "network.encoder": 0, "head.bias": 0.5})
    for name, step in plain.items():
        factor = 0 if "encoder" in name else 2 if "network" in name else 0.5 if name == "head.bias" else 1
        assert step.any()
        torch.testing.assert_close(scaled[name], factor * step)
    with pytest.raises(UserError, match=r"'net'.*network\.decoder"):
        steps(lr_scales={"net": 2})


def test_clipping_measures_the_gradient_in_the_optimizers_norm():
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), optimizer=lit_seq.SGD(clip=0.01, norm_type=1))
    trainer = toys.trainer(
        max_steps=1, limit_val_batches=0, callbacks=[seen := _Gradient()], enable_checkpointing=False
    )
    trainer.fit(model, toys.text_data())
    assert seen.values.abs().sum().item() == pytest.approx(0.01, rel=1e-3)


def test_float16_gives_the_gradient_at_its_true_size():
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024))
    half, full = _gradient(2, precision=None, plugins=[plugin]), _gradient(2, precision="32-true")
    assert 0 < (half - full).norm() < 0.01 * full.norm()


class _Rates(Callback):
    def __init__(self):
        self.used, self.of_batches = [], []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.used.append(optimizer.param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        self.of_batches.append(batch.rate)


def _rates(schedule, data, **settings):
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), optimizer=lit_seq.SGD(2.0), schedule=schedule)
    toys.trainer(max_steps=4, callbacks=[seen := _Rates()], enable_checkpointing=False, **settings).fit(model, data)
    return seen


def test_the_rate_is_the_peak_times_the_schedules_factor_times_the_batchs():
    seen = _rates(lit_seq.InverseSqrt(4), toys.text_data(variable_bptt=True), limit_val_batches=0)
    assert len(set(seen.of_batches)) > 1
    assert seen.used == pytest.approx([2 * step / 4 * rate for step, rate in enumerate(seen.of_batches, 1)])


def test_a_plateau_follows_the_validation_loss_and_ignores_the_sanity_check(monkeypatch):
    def scores(task):
        return dict.fromkeys(task.scores, [1, 5, 4, 6, 3][task.global_step])

    monkeypatch.setattr(lit_seq.LanguageModel, "finish_evaluation", scores)
    seen = _rates(lit_seq.Plateau(4), toys.text_data(), val_check_interval=1, num_sanity_val_steps=1)
    assert seen.used == [2, 2, 2, 0.5]
