import pickle
import warnings

import pytest
import yaml

import lit_seq
from lit_seq.cli.main import run
from lit_seq.training.fine_tuning import RATE_SHARE
from tests import toys
from tests.runs import harness

LOW = pytest.approx(0.012 * RATE_SHARE)
OWN = lit_seq.Linear(0.1, 0.9).describe()
BRIEF = {"max_steps": 2, "limit_val_batches": 0}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    harness.fit(folder, harness.toy_translation, max_steps=1)
    (folder / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toys.pairs(40)))
    return folder


def tuned(model):
    toys.trainer(**BRIEF).fit(model, toys.pair_data())
    return model.optimizer.lr, model.schedule.describe()


def test_a_loaded_or_a_trained_model_gets_a_lower_rate_once(base):
    loaded, trained = lit_seq.load(base), toys.translator()
    assert (loaded.optimizer.lr, loaded.schedule.describe()) == tuned(trained) == (0.012, lit_seq.Linear().describe())
    assert tuned(loaded) == tuned(loaded) == tuned(trained) == (LOW, OWN)


def test_what_is_set_is_obeyed_even_if_it_is_the_old_value(base):
    model = lit_seq.load(base)
    model.optimizer.lr, model.schedule.warmup = 0.012, 0.05
    assert tuned(model) == (0.012, lit_seq.Linear().describe())
    assert tuned(lit_seq.Translator.load_from_checkpoint(base, optimizer=lit_seq.Muon())) == (0.012, OWN)


def test_a_rate_is_obeyed_even_if_it_is_the_very_object_that_trained_the_model():
    rate = 0.002
    tuned(model := lit_seq.Translator(toys.transformer(), optimizer=lit_seq.AdamW(rate)))
    model.optimizer.lr = rate
    assert tuned(model)[0] == rate


def test_a_pickled_model_knows_whether_its_rate_was_set(base):
    model = lit_seq.load(base)
    inherited = pickle.dumps(model)
    model.optimizer.lr = 0.012
    assert [tuned(pickle.loads(copy))[0] for copy in (inherited, pickle.dumps(model))] == [LOW, 0.012]


def test_an_optimizer_that_served_another_model_starts_a_new_one_at_its_full_rate():
    tuned(first := toys.translator())
    assert tuned(lit_seq.Translator(toys.transformer(), optimizer=first.optimizer))[0] == 0.012


def test_the_program_that_began_fine_tuning_resumes_it_exactly(base, tmp_path):
    def make():
        return lit_seq.load(base), toys.pair_data()

    settings = {"max_steps": 4, "val_check_interval": 4, "log_every_n_steps": 1}
    harness.fit(tmp_path / "whole", make, **settings)
    harness.stop_at(2, tmp_path / "broken", make, **settings)
    harness.fit(tmp_path / "broken", make, **settings)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert max(float(row["lr"]) for row in harness.rows(tmp_path / "whole")) <= 0.012 * RATE_SHARE
    assert tuned(lit_seq.load(tmp_path / "whole")) == (LOW, OWN)


@pytest.mark.parametrize(
    ("flags", "rate", "resumes"),
    [
        ([], LOW, False),
        (["--config=RECIPE"], LOW, True),
        (["--config=own.yaml"], 0.012, True),
        (["--model.optimizer.lr=0.012"], 0.012, False),
        (["--model.optimizer=AdamW"], 0.002 * RATE_SHARE, True),
        (["--model.optimizer", "{class_path: AdamW, init_args: {lr: 0.002}}"], 0.002, False),
        (["--config=class.yaml"], LOW, False),
    ],
)
def test_the_command_records_the_rate_that_it_runs_with_and_resumes_with_it(
    base, tmp_path, monkeypatch, flags, rate, resumes
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text("model: {init_args: {optimizer: {init_args: {lr: 0.012}}}}")
    (tmp_path / "class.yaml").write_text("model: {class_path: lit_seq.Translator, init_args: {label_smoothing: 0.2}}")
    (recipe := tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"model": toys.translator().describe()}))
    for module in ("files", "cli.settings"):
        monkeypatch.setattr(f"lit_seq.{module}.recipe_files", lambda: {"RECIPE": recipe})
    command = ["fit", f"--init_from={base}", f"--data.train={base}/pairs.tsv", "--out=run", "--ckpt_path=last", *flags]
    for steps in (1, 2) if resumes else (1,):
        run([*command, f"--trainer.max_steps={steps}", "--trainer.devices=1", "--trainer.limit_val_batches=0"])
        recorded = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"]["init_args"]
        model = lit_seq.load("run/last.ckpt")
        assert model.optimizer.lr == recorded["optimizer"]["init_args"]["lr"] == rate
        assert model.schedule.describe() == recorded["schedule"] == OWN


def test_swapped_sides_are_noticed(copy_model):
    def warned(pairs):
        (model := toys.translator(dim=32, dropout=0.0)).load_state_dict(copy_model.state_dict())
        model.fine_tuning_lr = 0.001
        with warnings.catch_warnings(record=True, action="always") as caught:
            toys.trainer(**BRIEF).fit(model, toys.pair_data(train=pairs))
        return any("look swapped" in str(each.message) for each in caught)

    assert warned([pair[::-1] for pair in toys.pairs(40)]) and not warned(toys.pairs(40))
