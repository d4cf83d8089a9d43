"""What must hold for every shipped recipe, on one rank and on several."""

import pytest
import torch
from lightning import Callback

import lit_seq
from tests.runs import harness, shrunk

each_kind = pytest.mark.parametrize("recipe", shrunk.distinct_recipes())


# What ranks exchange depends on the task, its add-ons and the DataModule, and not on the network.
ON_TWO_RANKS = [
    "translation/low-resource",
    "translation/self-paced",
    "lm/awd-lstm",
    "lm/transformer",
    "embedding/average",
]


@pytest.mark.parametrize(
    ("ranks", "recipe"),
    [*((1, recipe) for recipe in shrunk.distinct_recipes()), *((2, recipe) for recipe in ON_TWO_RANKS)],
)
def test_a_run_stopped_again_and_again_equals_an_unbroken_one(recipe, ranks, tmp_path):
    settings = {"max_steps": 7, "accumulate_grad_batches": 2, "val_check_interval": 8, "log_every_n_steps": 1}

    def make():
        return shrunk.model(recipe), shrunk.data(recipe, 28 * ranks, valid=3)

    def runs():
        harness.fit(tmp_path / "whole", make, *shrunk.callbacks(recipe), samples=ranks == 1, **settings)
        for step in (1, 4):
            harness.stop_at(step, tmp_path / "broken", make, *shrunk.callbacks(recipe), **settings)
        harness.fit(tmp_path / "broken", make, *shrunk.callbacks(recipe), **settings)

    assert harness.on_ranks(ranks, runs) == [None] * ranks
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert [row["step"] for row in harness.rows(tmp_path / "broken")] == list("1234567")
    assert int(harness.rows(tmp_path / "broken")[-1]["epoch"]) > 0


class _Gradients(Callback):
    def __init__(self):
        self.steps = []

    def on_train_batch_end(self, trainer, task, *_):
        if trainer.global_step > len(self.steps):
            self.steps.append([parameter.grad.clone() for parameter in task.parameters() if parameter.requires_grad])


@each_kind
def test_two_ranks_have_the_gradients_of_one_that_accumulates_two_batches(recipe):
    def gradients(accumulate):
        torch.manual_seed(0)
        seen, model = _Gradients(), shrunk.model(recipe, mega_batch=1, optimizer=lit_seq.SGD(lr=0.1, clip=None))
        settings = {"max_steps": 3, "precision": "64-true", "limit_val_batches": 0, "enable_checkpointing": False}
        harness.trainer(callbacks=[seen], accumulate_grad_batches=accumulate, **settings).fit(
            model, shrunk.data(recipe)
        )
        return seen.steps

    alone = gradients(2)
    assert len(alone) == 3 and any(gradient.any() for gradient in alone[0])
    for of_rank in harness.on_ranks(2, lambda: gradients(1)):
        torch.testing.assert_close(of_rank, alone, rtol=1e-9, atol=1e-12)


@each_kind
def test_validation_scores_are_equal_on_one_rank_and_on_several(recipe):
    model = shrunk.model(recipe)
    harness.trainer(max_steps=2, limit_val_batches=0).fit(model, shrunk.data(recipe))

    def scores():
        return harness.trainer().validate(model, shrunk.data(recipe), verbose=False)[0]

    alone = scores()
    for ranks in (2, 3) if recipe in ON_TWO_RANKS else (3,):
        assert harness.on_ranks(ranks, scores) == [pytest.approx(alone, rel=1e-6)] * ranks


@pytest.mark.parametrize("recipe", shrunk.RECIPES)
def test_bfloat16_trains_and_leaves_a_model_that_loads(recipe, tmp_path):
    def make():
        return shrunk.model(recipe), shrunk.data(recipe, valid=2)

    model = harness.fit(tmp_path, make, max_steps=2, val_check_interval=2, precision="bf16-mixed")
    harness.assert_same_weights(lit_seq.load(tmp_path), model)
