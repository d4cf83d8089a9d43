"""A checkpoint says what was really run, and a setting is obeyed or refused."""

import dataclasses

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy
from lightning.pytorch.tuner import Tuner

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.training.trainer_settings import check_trainer
from tests import toys
from tests.runs import harness


def _model(**settings):
    return lit_seq.LanguageModel(lit_seq.LSTM(8, dropout_warmup=settings.pop("warmup", 12)), **settings)


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda model: setattr(model.optimizer, "lr", 1e-4), lambda: {"optimizer": lit_seq.Muon(1e-4)}),
        (lambda model: setattr(model, "optimizer", lit_seq.AdamW(1e-4)), lambda: {"optimizer": lit_seq.AdamW(1e-4)}),
        (lambda model: setattr(model.schedule, "warmup", 0.5), lambda: {"schedule": lit_seq.Linear(0.5)}),
        (lambda model: setattr(model, "label_smoothing", 0.3), lambda: {"label_smoothing": 0.3}),
        (lambda model: setattr(model.network, "dropout_warmup", 0), lambda: {"warmup": 0}),
        (lambda model: setattr(model.head, "tied", False), lambda: {"head": lit_seq.Softmax(False, samples=1000)}),
        (lambda model: model.add_ons.append(lit_seq.WeightPenalty(1)), lambda: {"add_ons": [lit_seq.WeightPenalty(1)]}),
    ],
)
def test_an_assigned_setting_is_run_recorded_and_resumed_as_if_it_had_been_passed(change, settings, tmp_path):
    def changed():
        change(model := _model())
        return model, toys.text_data()

    passed = harness.fit(tmp_path / "passed", lambda: (_model(**settings()), toys.text_data()), max_steps=3)
    harness.stop_at(2, tmp_path / "run", changed, max_steps=3)
    resumed = harness.fit(tmp_path / "run", lambda: (lit_seq.load(tmp_path / "run"), toys.text_data()), max_steps=3)
    assert resumed.describe() == passed.describe() != _model().describe()
    harness.assert_same_weights(resumed, passed)


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        ("optimizer", "lr", -1, "lr must be above 0"),
        ("network", "dropout", 0.5, "cannot change its dropout"),
        ("network", "dim", 8, "cannot change its dim"),
        ("head", "tied", False, "cannot change its tied"),
        ("", "compile", True, "cannot change its compile"),
        ("", "schedule", "cosine", "must be a lit_seq.Schedule"),
    ],
)
def test_an_assignment_that_would_not_be_obeyed_is_refused(owner, name, value, message):
    (model := toys.translator()).set_vocabulary(toys.pair_data().vocabulary)
    setattr(getattr(model, owner, model), name, value)
    with pytest.raises(UserError, match=message):
        toys.trainer(max_steps=1).fit(model, toys.pair_data())


def test_a_bad_assignment_is_refused_at_saving_until_it_is_undone(tmp_path):
    (trainer := toys.trainer(max_steps=1)).fit(model := _model(), toys.text_data())
    before = model.describe()
    model.head.tied = False
    with pytest.raises(UserError, match="cannot change its tied"):
        trainer.save_checkpoint(tmp_path / "x.ckpt")
    model.head.tied = True
    assert model.describe() == before and not list(tmp_path.iterdir())


def test_the_files_of_a_datamodule_cannot_be_swapped():
    (data := toys.pair_data()).train = "other"
    with pytest.raises(UserError, match="cannot change its train"):
        toys.trainer(max_steps=1).fit(toys.translator(), data)


class Noisy(lit_seq.LSTM):
    may_change_on_resume = ("noise",)
    may_change_on_fine_tuning = ("penalty",)

    def __init__(self, noise=0.0, penalty=0.0, other=0.0, dropout=0.1):
        super().__init__(8, dropout=dropout)


def test_a_class_declares_what_may_change_and_keeps_what_its_bases_declare(tmp_path):
    path = _saved(lit_seq.LanguageModel(Noisy()), tmp_path / "x.ckpt")

    def resume(**settings):
        toys.trainer(max_steps=2).fit(lit_seq.LanguageModel(Noisy(**settings)), toys.text_data(), ckpt_path=path)

    resume(noise=0.5, dropout=0.2)
    with pytest.raises(UserError, match=r"must keep its model, but model\.network\.penalty was"):
        resume(penalty=0.5)
    lit_seq.LanguageModel.load_from_checkpoint(path, network=Noisy(noise=0.5, penalty=0.5))
    with pytest.raises(UserError, match=r"does not fit these settings: model\.network\.other was"):
        lit_seq.LanguageModel.load_from_checkpoint(path, network=Noisy(other=0.5))


@pytest.mark.parametrize("head", [lit_seq.Softmax, lit_seq.AdaptiveSoftmax])
def test_binding_the_same_tokens_with_other_counts_keeps_the_weights(head, tmp_path):
    (trainer := toys.trainer(max_steps=2)).fit(model := _model(head=head()), toys.text_data())
    before = model.score(["ant bee"])
    model.set_vocabulary(dataclasses.replace(model.vocabulary, counts=model.vocabulary.counts[::-1]))
    trainer.save_checkpoint(tmp_path / "x.ckpt")
    assert model.score(["ant bee"]) == lit_seq.load(tmp_path / "x.ckpt").score(["ant bee"]) == before


def test_fine_tuning_refuses_the_settings_that_it_would_ignore_and_records_the_real_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("\n".join(toys.lines(60)))
    usual = ["fit", "--data.train=text", "--trainer.max_steps=1", "--trainer.devices=1"]
    run([*usual, "--config=lm/tiny", "--model.network.dim=8", "--data.tokenizer.size=7", "--out=first"])
    tuning = [*usual, "--init_from=first", "--out=second"]
    for flag, named in {
        "--data.tokenizer.size=9": "size was 7 and is now 9",
        "--data.tokenizer=Characters": "Words and is now lit_seq.Characters",
        "--model.head.frequency_bias=false": "frequency_bias was True",
        "--model.embeddings.vectors=text": "vectors was None",
    }.items():
        with pytest.raises(UserError, match=named):
            run([*tuning, flag])
    assert not (tmp_path / "second").exists()
    run([*tuning, "--data.tokenizer.size=50000"])  # the default, as a recipe may spell it out
    config = yaml.safe_load((tmp_path / "second" / "config.yaml").read_text())
    assert config["data"]["init_args"]["tokenizer"]["init_args"]["size"] == 7
    run(["fit", "--ckpt_path=second", "--trainer.max_steps=2"])
    run([*tuning, "--data.tokenizer.size=50000", "--ckpt_path=last", "--trainer.max_steps=3"])
    assert harness.validated_steps(tmp_path / "second") == [1, 2, 3]
    with pytest.raises(UserError, match="size was 7 and is now 9"):
        toys.trainer(max_steps=1).fit(lit_seq.load("first"), toys.text_data(tokenizer=lit_seq.Words(9)))


@pytest.mark.parametrize("make", [harness.toy_translation, harness.toy_language])
def test_lr_find_suggests_a_rate_and_leaves_the_run_as_if_it_had_been_set_by_hand(make, tmp_path):
    torch.manual_seed(0)
    model, data = make()
    trainer = toys.trainer(max_steps=3, default_root_dir=tmp_path, callbacks=[lit_seq.RunFolder(tmp_path / "tuned")])
    finder = Tuner(trainer).lr_find(model, data, min_lr=1e-5, max_lr=1e4, num_training=40)
    assert 1e-5 < finder.suggestion() == model.describe()["init_args"]["optimizer"]["init_args"]["lr"] < 1e4
    assert 1 < finder.results["loss"][0] < 6  # nats a token, and not their sum
    trainer.fit(model, data)

    def by_hand():
        other, data = make()
        other.optimizer.lr = finder.suggestion()
        return other, data

    harness.assert_same_weights(model, harness.fit(tmp_path / "by hand", by_hand, max_steps=3))


class OwnRate(lit_seq.LanguageModel):
    def __init__(self, lr: float = 0.5, weight: float = 1.0):
        self.lr = lr
        super().__init__(lit_seq.LSTM(8))
        self.lr, self.weight = lr, weight


def test_a_subclass_keeps_an_lr_of_its_own():
    model = OwnRate()
    assert (model.lr, model.optimizer.lr) == (0.5, _model().lr)
    model.lr = 0.25
    assert model.lr == model.optimizer.lr == model.describe()["init_args"]["lr"] == 0.25


def _saved(model, path, **settings):
    (trainer := toys.trainer(**{"max_steps": 1} | settings)).fit(model, toys.text_data())
    trainer.save_checkpoint(path)
    return path


def test_an_optimizer_that_is_no_argument_of_a_subclass_is_recorded(tmp_path):
    (model := OwnRate()).optimizer = lit_seq.SGD(0.125)
    path = _saved(model, tmp_path / "x.ckpt")
    assert lit_seq.load(path).optimizer.describe() == model.optimizer.describe()
    with pytest.raises(UserError, match=r"optimizer was lit_seq\.SGD"):
        toys.trainer(max_steps=2).fit(OwnRate(), toys.text_data(), ckpt_path=path)


def test_a_run_whose_callback_varies_a_setting_resumes_from_its_own_script(tmp_path):
    annealing = LambdaCallback(on_train_batch_start=lambda trainer, task, *_: setattr(task, "weight", 0.5))
    settings = {"callbacks": [annealing], "enable_checkpointing": False}
    path = _saved(OwnRate(), tmp_path / "x.ckpt", **settings)
    (trainer := toys.trainer(max_steps=2, **settings)).fit(OwnRate(), toys.text_data(), ckpt_path=path)
    assert trainer.global_step == 2
    with pytest.raises(UserError, match=r"lr was 0\.5"):
        toys.trainer(max_steps=2).fit(OwnRate(0.1), toys.text_data(), ckpt_path=path)


def test_numbers_from_numpy_leave_a_checkpoint_that_opens(tmp_path):
    model = _model(optimizer=lit_seq.AdamW(np.float64(0.25), betas=np.array([0.8, 0.9])))
    assert lit_seq.load(_saved(model, tmp_path / "x.ckpt", max_steps=np.int64(1))).lr == 0.25


def test_a_number_in_the_place_of_a_layer_is_refused_and_not_recorded():
    with pytest.raises(TypeError, match="child module 'dropout'"):
        (model := _model()).network.dropout = 0.0
    assert model.describe() == _model().describe()


@pytest.mark.parametrize("name", ["fsdp", "deepspeed_stage_2"])
def test_a_sharding_strategy_is_refused_before_its_package_or_a_gpu_is_asked_for(name, tmp_path):
    with pytest.raises(UserError, match="Strategy is not supported"):
        run(["fit", "--config", "lm/tiny", "--trainer.strategy", name, "--out", str(tmp_path)])


def test_what_is_not_supported_is_refused_by_name():
    with pytest.raises(UserError, match="scale_batch_size"):
        Tuner(toys.trainer()).scale_batch_size(toys.language_model(), datamodule=toys.text_data())
    with pytest.raises(UserError, match="16-true"):
        toys.trainer(precision="16-true").fit(*harness.toy_language())
    for kind in (FSDPStrategy, DeepSpeedStrategy):  # which cannot be made without a GPU
        (trainer := toys.trainer())._accelerator_connector.strategy = kind.__new__(kind)
        with pytest.raises(UserError, match=kind.__name__):
            check_trainer(trainer, ["loss"])


def test_the_average_follows_a_model_that_is_cast_and_float64_resumes_exactly(tmp_path):
    settings = {"max_steps": 4, "precision": "64-true"}
    harness.fit(tmp_path / "whole", harness.toy_language, lit_seq.MovingAverage(), **settings)
    harness.stop_at(2, tmp_path / "parts", harness.toy_language, lit_seq.MovingAverage(), **settings)
    harness.fit(tmp_path / "parts", harness.toy_language, lit_seq.MovingAverage(), **settings)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "parts")

    class Cast(harness.Callback):
        def on_fit_start(self, trainer, task):
            task.double()

    harness.fit(tmp_path / "cast", harness.toy_language, Cast(), lit_seq.MovingAverage(), max_steps=2)
    assert harness.read(tmp_path / "cast" / "best.ckpt")["state_dict"]["head.bias"].dtype == torch.float64


def test_overfit_batches_repeats_the_same_batches():
    class Seen(harness.Callback):
        rows = ()

        def on_train_batch_start(self, trainer, task, batch, index):
            self.rows += (batch.rows,)

    toys.trainer(max_epochs=2, overfit_batches=2, callbacks=[seen := Seen()], enable_checkpointing=False).fit(
        *harness.toy_translation()
    )
    assert seen.rows[:2] == seen.rows[2:] and len(seen.rows) == 4
