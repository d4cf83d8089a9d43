import pytest
import torch

import lit_seq
from lit_seq import TorchOptimizer, TorchSchedule, UserError
from tests import toys
from tests.runs import harness

STEP_LR = TorchSchedule("torch.optim.lr_scheduler.StepLR", {"step_size": 2, "gamma": 0.5})


@pytest.fixture(autouse=True)
def _no_samples(monkeypatch):
    """Generating text after each validation would take a quarter of these tests' time."""
    monkeypatch.setattr(lit_seq.LanguageModel, "samples", lambda _: [])


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        (lit_seq.Adam(0.02, weight_decay=1e-4, amsgrad=True), lit_seq.InverseSqrt(3)),
        (lit_seq.AdaDelta(), lit_seq.Cosine()),
        (lit_seq.SGD(200, clip=0.1, norm_type=1), lit_seq.Plateau()),
        (TorchOptimizer("torch.optim.RMSprop", arguments={"momentum": 0.5}), STEP_LR),
    ],
)
def test_each_optimizer_and_schedule_learns_and_resumes_exactly(optimizer, schedule, tmp_path):
    def make():
        model = lit_seq.LanguageModel(lit_seq.LSTM(16), optimizer=optimizer, schedule=schedule)
        return model, toys.text_data(train=["ant bee cat"] * 40, valid=["ant bee cat"] * 9)

    settings = {"max_steps": 8, "val_check_interval": 1}
    harness.fit(tmp_path / "whole", make, **settings)
    harness.stop_at(5, tmp_path / "broken", make, **settings)
    harness.fit(tmp_path / "broken", make, **settings)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    losses = [float(row["val_loss"]) for row in harness.rows(tmp_path / "whole")]
    assert min(losses[1:]) < losses[0]


def test_the_schedules_shapes():
    assert [lit_seq.InverseSqrt(4).factor(0, step) for step in (1, 4, 16)] == [0.25, 1, 0.5]
    assert [lit_seq.Cosine(0.2, 0.5).factor(share, 0) for share in (0.1, 0.2, 0.6, 1)] == pytest.approx(
        [0.5, 1, 0.75, 0.5]
    )
    assert [STEP_LR.factor(0, step) for step in (1, 2, 3, 6, 2)] == [1, 1, 0.5, 0.25, 1]
    plateau, factors = lit_seq.Plateau(patience=1), []
    for loss in (5, 6, 4, 4, 4, 3):
        plateau.observe(loss)
        factors.append(plateau.factor(0, 1))
    assert factors == [1, 1, 1, 1, 0.25, 0.25]


@pytest.mark.parametrize(("path", "named"), [("this.Thing", "--import this"), ("os.system", "not a torch Optimizer")])
def test_a_class_path_imports_nothing_and_names_only_an_optimizer(path, named):
    with pytest.raises(UserError, match=named):
        TorchOptimizer(path).make([], fused=False)


def one_step(**settings):
    torch.manual_seed(0)
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), **{"optimizer": lit_seq.SGD(1e-9, clip=None)} | settings)
    trainer = toys.trainer(max_steps=1, callbacks=[lit_seq.GradientNorms()], enable_checkpointing=False)
    model.on_train_batch_end = lambda *_: vars(model).update(slope=model.head.weight.grad.clone())
    trainer.fit(model, toys.text_data())
    return model, trainer.callback_metrics


def test_weight_penalties_add_their_gradient_to_that_of_the_mean_loss():
    (plain, _), (fined, _) = one_step(), one_step(add_ons=[lit_seq.WeightPenalty(l1=0.1, l2=0.2)])
    torch.testing.assert_close(fined.slope - plain.slope, 0.1 * plain.head.weight.sign() + 0.4 * plain.head.weight)


def test_the_layers_norms_make_up_the_whole_in_any_p_norm():
    _, logged = one_step(optimizer=lit_seq.SGD(norm_type=1))
    layers = [norm for name, norm in logged.items() if name.startswith("gradient_norm/")]
    assert len(layers) == 4 and sum(layers).item() == pytest.approx(logged["gradient_norm"].item())


def test_a_plateau_is_patient_again_after_each_cut():
    plateau, factors = lit_seq.Plateau(divisor=2, patience=1), []
    for loss in (1, 2, 2, 2, 2):
        plateau.observe(loss)
        factors.append(plateau.factor(0, 1))
    assert factors == [1, 1, 0.5, 0.5, 0.25]
