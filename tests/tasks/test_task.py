import pytest
import torch
from lightning import Callback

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
    tokens, seen, modes = model.bound.target.tokens, model.tokens_seen, []
    watch = harness.At(1, lambda _, task: modes.append(task.training))
    data = toys.text_data(train=[line[::-1] for line in toys.lines(60)])
    toys.trainer(max_steps=1, callbacks=[watch], enable_checkpointing=False).fit(model.eval(), data)
    assert (model.bound.target.tokens, model.tokens_seen, modes) == (tokens, seen, [True])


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
        model.bind(toys.pair_data().vocabulary)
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
