"""`fit`, `validate`, `test` and `predict`, as they are typed."""

import json
import re
import shutil
import sys
from functools import partialmethod

import pytest
import torch
import yaml

import lit_seq
from lit_seq import UserError
from lit_seq.cli import main
from lit_seq.training.interruptions import ForkLauncher
from lit_seq.training.loop import max_time_seconds, seconds_between_validations
from tests import toys
from tests.runs import harness

TOY = """\
model:
  init_args:
    network:
      init_args: {dim: 16, encoder_layers: 1, decoder_layers: 1, heads: 2, feed_forward: 32}
data:
  init_args: {tokenizer: {class_path: lit_seq.Words}, batch_tokens: 60, source: de, target: en}
trainer: {max_epochs: 1, accelerator: cpu, devices: 1}
"""
FIT = "fit --config translation/tiny --config toy.yaml --data.train train --data.valid valid"
LM = "fit --config lm/tiny --model.network.dim 8 --data.train train.de --data.valid valid.de --data.batch_size 4"

NETWORK = """\
import torch
import lit_seq

class Mixer(lit_seq.Backbone):
    def __init__(self, dim: int = 8):
        super().__init__()
        self.dim, self.mix = dim, torch.nn.Linear(dim, dim)

    def initial_state(self, x):
        return x.new_zeros(len(x), 1)

    def forward(self, x, state):
        return lit_seq.Output(self.mix(x), state)
"""


def run(line):
    main.run(line.split())


def status_of(line):
    """Run the whole program in this process, which must be one of its own, and return the exit status."""
    sys.argv[1:] = [*line.split(), f"--trainer.devices={harness.world()}"]
    try:
        main.main()
    except SystemExit as stop:
        return stop.code
    return 0


def _write_pairs(folder, name, pairs):
    for side, suffix in enumerate(("de", "en")):
        (folder / f"{name}.{suffix}").write_text("".join(f"{pair[side]}\n" for pair in pairs))


@pytest.fixture(scope="module")
def _template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    _write_pairs(folder, "train", toys.pairs(40))
    _write_pairs(folder, "valid", [("cat hen hen bee", "CAT HEN HEN BEE"), ("dog gnu eel", "DOG GNU EEL")])
    (folder / "toy.yaml").write_text(TOY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run(f"{FIT} --out run")
    return folder


@pytest.fixture(autouse=True)
def here(_template, tmp_path, monkeypatch):
    """A working folder with a corpus, `toy.yaml` and a finished `run`."""
    monkeypatch.chdir(shutil.copytree(_template, tmp_path / "here"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path / "here"


def test_the_saved_config_repeats_the_run_and_nothing_goes_to_standard_output(here, capfd):
    assert {file.name for file in (here / "run").glob("[!.]*")} == {
        "best.ckpt",
        "last.ckpt",
        "config.yaml",
        "metrics.csv",
        "samples.json",
    }
    assert harness.in_new_process(lambda: status_of("fit --config run/config.yaml --out again")) == 0
    harness.assert_same_runs(here / "run", here / "again")
    output, messages = capfd.readouterr()
    assert output == ""
    assert all(re.match(r"[A-Z]\w+  +\S| *\d+%  step| {12}\S", line) for line in messages.splitlines()), messages
    assert "tokens/s" in messages and messages.endswith("lit-seq translate again -i FILE\n")


def test_print_config_applies_files_then_flags_and_a_budget_replaces_the_last(capsys):
    with pytest.raises(SystemExit, match="0"):
        run(f"{FIT} --model.network.dim 8 --trainer.max_time 1:00:00:00 --print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    network = config["model"]["init_args"]["network"]["init_args"]
    assert (network["dim"], network["heads"]) == (8, 2)
    assert [config["trainer"][name] for name in ("max_epochs", "max_time")] == [None, "1:00:00:00"]


def test_values_that_look_like_something_else_arrive_as_typed_and_survive_a_resume(here):
    tokens = "--data.tokenizer.unknown [UNK] --data.tokenizer.marker=##"
    run(f"{LM} {tokens} --trainer.limit_val_batches 1 --trainer.max_steps 1 --out odd")
    run("fit --ckpt_path odd --trainer.max_steps 2")
    tokenizer = lit_seq.load("odd/last.ckpt").vocabulary.target
    assert (tokenizer.unknown, tokenizer.marker) == ("[UNK]", "##")
    assert "limit_val_batches: 1\n" in (here / "odd/config.yaml").read_text()


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("fit --model.help Translator", "--model.label_smoothing"),
        ("fit --config translation/tiny --model.network.help Transformer", "--model.network.dim"),
        ("fit --config translation/tiny --data.tokenizer.help=SentencePiece", "--data.tokenizer.size"),
        ("fit --model.help Translator --model.network.help Transformer", "--model.network.dim"),
        ("test --data.help BPTTDataModule", "--data.bptt"),
        ("fit --help-all", "--trainer.precision"),
    ],
)
def test_help_needs_no_other_setting(flags, shown, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(flags)
    assert shown in capsys.readouterr().out.replace("init_args.", "")


def test_one_command_starts_and_continues_a_run_and_so_does_its_checkpoint_alone(here, monkeypatch):
    (here / "paced.yaml").write_text("model: {init_args: {add_ons+: [{class_path: lit_seq.SelfPacing}]}}")
    line = f"{LM} --config paced.yaml --trainer.max_steps 6 --trainer.accumulate_grad_batches 2 --seed_everything 7"
    line += (
        " --trainer.callbacks+=MovingAverage --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor=val_loss"
    )
    run(f"{line} --ckpt_path last --out whole")
    for step in (2, 4):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            patch.setattr(lit_seq.LanguageModel, "on_before_backward", partialmethod(_terminate_in_step, step))
            run(f"{line} --ckpt_path last --out broken")
    run("fit --ckpt_path broken")
    harness.assert_same_runs(here / "whole", here / "broken")
    assert (here / "broken/config.yaml").read_text().count("EarlyStopping") == 1


def _terminate_in_step(task, step, loss):
    harness.signal_at(step).on_before_backward(task.trainer, task, loss)


def test_a_run_killed_between_its_first_two_checkpoints_goes_on(here):
    (here / "run/last.ckpt").unlink()
    run(f"{FIT} --out run --ckpt_path last --trainer.max_epochs 2")
    first, second = harness.validated_steps(here / "run")
    assert second == 2 * first


def test_test_needs_only_a_run_and_prints_its_scores(here, capsys):
    config = (here / "run/config.yaml").read_text()
    precision = yaml.safe_load(config)["trainer"]["precision"]  # which `fit` chose by the processor
    run(f"test --ckpt_path run --data.test valid --model.test_beam 1 --trainer.precision {precision}")
    table = capsys.readouterr().out
    (loss,) = (line.split()[-1] for line in table.replace("│", " ").splitlines() if "test_loss" in line)
    assert float(loss) == pytest.approx(float(harness.rows(here / "run")[-1]["val_loss"]))
    assert (here / "run/config.yaml").read_text() == config


def test_a_checkpoint_from_python_serves_the_commands(here, capsys):
    model, data = toys.language_model(), lit_seq.LinesDataModule("train.de", "valid.de")
    (trainer := toys.trainer(max_steps=2)).fit(model, data)
    trainer.save_checkpoint("python.ckpt")
    run("predict --ckpt_path python.ckpt --data.predict valid.de")
    scores = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert scores == model.score((here / "valid.de").read_text().splitlines())
    run("fit --ckpt_path python.ckpt --data.train train.de --data.valid valid.de --trainer.max_steps 3 --out more")
    assert harness.validated_steps(here / "more") == [3]


def test_fine_tuning_keeps_weights_and_ids_with_a_fresh_optimizer_and_budget(here):
    _write_pairs(here, "other", [(source[::-1], target[::-1]) for source, target in toys.pairs(40)])  # as many words
    run("fit --init_from run --data.train other --model.optimizer.lr 1e-9 --trainer.max_steps 2 --out tuned")
    old, new = lit_seq.load("run"), lit_seq.load("tuned")
    assert new.vocabulary.target.tokens == old.vocabulary.target.tokens
    torch.testing.assert_close(list(new.parameters()), list(old.parameters()))
    last = harness.read("tuned/last.ckpt")
    assert {int(state["step"]) for state in last["optimizer_states"][0]["state"].values() if "step" in state} == {2}
    run("fit --ckpt_path tuned --trainer.max_steps 3")
    assert harness.validated_steps(here / "tuned") == [1, 2, 3]


def test_a_users_class_needs_import_in_yaml_and_in_a_checkpoint(here):
    (here / "mixers.py").write_text(NETWORK)
    (here / "mixer.yaml").write_text("model: {init_args: {network: {class_path: mixers.Mixer}}}")
    line = "fit --config lm/tiny --config mixer.yaml --data.train train.de --trainer.max_steps 1 --out mixed"
    assert harness.in_new_process(lambda: status_of(f"{line} --import mixers")) == 0
    for unnamed in (line, "validate --ckpt_path mixed"):
        with pytest.raises(UserError, match="--import mixers"):
            run(unnamed)
    assert "mixers" not in sys.modules
    assert harness.in_new_process(lambda: status_of("validate --ckpt_path mixed --import mixers.py")) == 0


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("model", {"class_path": "planted.Model", "init_args": {}}),
        ("model.init_args.head", "planted.Head"),
        ("config.data.class_path", "planted.Data"),
        ("config.data.init_args.tokenizer", "planted.Tokenizer"),
        ("config.trainer.logger", {"class_path": "planted.Logger"}),
        ("config.trainer.callbacks", [{"class_path": "planted.Callback"}]),
    ],
)
def test_a_checkpoint_never_chooses_what_is_imported(here, place, value):
    (here / "planted.py").write_text("")
    checkpoint = harness.read("run/last.ckpt")
    *path, last = place.split(".")
    entry = checkpoint["callbacks"]["RunFolder"] if place.startswith("config") else checkpoint["lit_seq"]
    for key in path:
        entry = entry[key]
    entry[last] = value
    torch.save(checkpoint, "run/last.ckpt")
    with pytest.raises(SystemExit if "trainer" in place else UserError):
        run("fit --ckpt_path run --print_config")
    assert "planted" not in sys.modules


def test_another_logger_writes_beside_the_run_folder(here):
    run(f"{LM} --trainer.max_steps 1 --out logged --trainer.logger CSVLogger --trainer.logger.save_dir logs")
    (folder,) = here.glob("logs/*/version_0")
    assert "val_perplexity" in (folder / "metrics.csv").read_text()
    assert "lit_seq.LSTM" in (folder / "hparams.yaml").read_text()
    assert harness.validated_steps(here / "logged") == [1]


def test_a_trial_run_leaves_the_folder_free(here):
    run(f"{LM} --trainer.fast_dev_run true --out trial")
    assert not (here / "trial").exists()


@pytest.mark.parametrize(("ranks", "count", "output"), [(2, 7, "out.txt"), (3, 2, "-")])
def test_predict_on_several_ranks_writes_once_in_input_order(here, ranks, count, output, capfd, monkeypatch):
    monkeypatch.setattr(lit_seq.Translator, "predict_lines", lambda _, lines: [line.upper() for line in lines])
    monkeypatch.setattr("lit_seq.data.datamodule._PREDICTED_AT_ONCE", 3)
    (here / "in.txt").write_text(text := "".join(f"line {number}\n" for number in range(count)))
    line = f"predict --ckpt_path run --data.predict in.txt -o {output}"
    assert harness.on_ranks(ranks, lambda: status_of(line)) == [0] * ranks
    printed, messages = capfd.readouterr()
    assert (printed + (here / output).read_text() if output != "-" else printed) == text.upper()
    assert messages == ""


MISTAKES = {
    "fit --data.train train": "Say what to train",
    "fit --config translation/huge": "neither a file nor a recipe",
    "fit --config train.de": "holds no settings",
    "fit --config broken.yaml": "not valid YAML",
    "fit --config lm/tiny": "Give --data.train",
    "fit --model Translator": "DataModule are needed",
    "fit --model Translator --data BPTTDataModule": "needs a ParallelDataModule",
    f"{FIT} --data.train missing": "missing",
    f"{FIT} --data.train empty": "empty",
    f"{FIT} --data.train uneven": "uneven.en",
    f"{FIT} --data.min_length 50": "min_length 50",
    f"{FIT} --model.network.heads 3": "heads",
    f"{FIT} --model.network.dim wide": "--model.network.dim: Expected int.*wide",
    f"{FIT} --model.depth 3": "depth",
    f"{FIT} --model.network Nothing": "Nothing",
    f"{FIT} --epochs 3": "--epochs",
    f"{FIT} --monitor accuracy_ish": "monitor must be one of",
    f"{FIT} --keep 0": "keep must be above 0",
    f"{FIT} --seed_everything -1": "seed",
    f"{FIT} --trainer.max_steps -5": "max_steps",
    f"{FIT} --trainer.precision 8": "precision",
    f"{FIT} --trainer.devices 0": "devices",
    f"{FIT} --trainer.accelerator tpu": "--trainer settings",
    f"{FIT} --trainer.strategy sideways": "sideways",
    f"{FIT} --trainer.enable_checkpointing false": "would leave no model",
    f"{FIT} --trainer.logger CSVLogger": "save_dir",
    f"{FIT} --trainer.callbacks+=ModelCheckpoint --trainer.callbacks.mode=up": "mode",
    f"{FIT} --out run": "already holds a run",
    f"{FIT} --out train.de/run": "Cannot write to train.de/run",
    f"{FIT} --ckpt_path last": "needs --out",
    "fit --ckpt_path run --model.network.dim 32": "dim was 16 and is now 32",
    "fit --ckpt_path run --seed_everything 2": "seed_everything, but 1 is now 2",
    "fit --ckpt_path run --monitor val_loss": "keep its monitor",
    "fit --init_from run --model.network.heads 4 --data.train train": "heads was 2 and is now 4",
    "fit --init_from run --config lm/tiny --data.train train.de": "checkpoint",
    "test --data.test valid": "needs a model",
    "test --ckpt_path run": "Give --data.test",
    "test --ckpt_path last --out elsewhere": "elsewhere/last.ckpt: not found",
    "fit --ckpt_path best --out .": "holds no best.ckpt",
    "test --ckpt_path nowhere": "not found",
    "test --ckpt_path train.de": "not a lit_seq checkpoint",
    "test --ckpt_path run --import nowhere.py": "not found",
    "predict --ckpt_path run --data.predict valid.de -o valid.de": "also an input",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=[line.removeprefix(FIT) for line in MISTAKES])
def test_a_mistake_gets_a_short_message_before_any_training(here, line, message):
    _write_pairs(here, "empty", [])
    _write_pairs(here, "uneven", toys.pairs(3))
    (here / "uneven.en").write_text("ONE\n")
    (here / "broken.yaml").write_text("model: [")
    with pytest.raises(UserError, match=message) as caught:
        run(line)
    assert len(str(caught.value)) < 400 and "\n" not in str(caught.value)
    assert not (here / "runs").exists()


@pytest.mark.parametrize("flags", ["--data.train missing", "--ckpt_path run --data.train valid", "--out run"])
def test_a_mistake_on_two_ranks_ends_both_without_a_traceback(flags, capfd, monkeypatch):
    monkeypatch.setattr(main, "_SECONDS_FOR_FIRST_RANK", 0)
    first, second = harness.on_ranks(2, lambda: status_of(f"{FIT} {flags}"))
    assert first == 2 and second != 0
    output, messages = capfd.readouterr()
    assert output == "" and all(line.startswith("lit-seq: error: ") for line in messages.splitlines())


def test_a_crash_on_one_rank_ends_all_with_the_real_error(capfd, monkeypatch):
    monkeypatch.setattr(lit_seq.LanguageModel, "on_before_backward", lambda *_: 1 / (1 - harness.rank()))

    def rank():
        try:
            return status_of(f"{LM} --trainer.max_steps 5")
        except ZeroDivisionError as error:
            return repr(error)

    assert harness.on_ranks(2, rank) == [1, "ZeroDivisionError('division by zero')"]
    assert "The ranks have lost contact" in capfd.readouterr().err


def test_running_out_of_memory_names_the_setting_to_lower(capfd, monkeypatch):
    monkeypatch.setattr(lit_seq.Translator, "on_before_backward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert harness.in_new_process(lambda: status_of(FIT)) == 1
    assert "Out of memory. Lower --data.batch_tokens (now 60)" in capfd.readouterr().err


def test_null_and_infinity_reach_nested_settings_and_an_average_keeps_the_runs_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("\n".join(toys.lines(60)))
    small = "--model.network.dim=8 --data.train=text --data.tokenizer=Characters --trainer.max_steps=2 --keep=2"
    odd = "--model.optimizer.clip null --model.optimizer.norm_type=.inf --monitor=val_bits_per_character"
    run(f"fit --config=lm/tiny {small} {odd} --model.add_ons+=WeightPenalty --out=base")
    run("average base -o mean.ckpt")
    run("validate --ckpt_path=mean.ckpt")
    assert (model := lit_seq.load("mean.ckpt")).optimizer.clip is None
    assert toys.trainer().validate(model, toys.text_data(), ckpt_path="mean.ckpt", verbose=False)[0]["val_loss"] > 0

    requeued = "fit --init_from=base --data.train=text --model.add_ons+=SelfPacing --out=tuned --ckpt_path=last"
    for steps in (1, 2):
        run(f"{requeued} --trainer.max_steps={steps}")
    assert [type(each).__name__ for each in lit_seq.load("tuned").add_ons] == ["WeightPenalty", "SelfPacing"]


def trainer_of(line, monkeypatch):
    """Return the Trainer that a command would train with."""
    trainers = []
    monkeypatch.setattr("lit_seq.cli.lightning_cli.Cli.fit", lambda cli, **_: trainers.append(cli.trainer))
    run(line)
    return trainers[0]


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90s", 90), ("30m", 1800), ("2h", 7200), ("1H30min", 5400), ("0.5d", 43200), ("00:00:30:00", 1800)],
)
def test_a_time_may_be_given_with_its_unit(time, seconds, monkeypatch):
    trainer = trainer_of(f"{FIT} --trainer.max_time {time} --trainer.val_check_interval {time} --out new", monkeypatch)
    assert max_time_seconds(trainer) == seconds_between_validations(trainer) == seconds


@pytest.mark.parametrize("time", ["30", "30:00", "00:30:00", "soon"])
def test_a_time_without_a_unit_is_refused(time):
    with pytest.raises(UserError, match="90s, 30m"):
        run(f"{FIT} --trainer.max_time {time} --out new")


@pytest.mark.parametrize(("cores", "flags", "ranks"), [(2, "", 2), (1, "", 1), (2, "--trainer.devices 1", 1)])
def test_a_resumed_run_gets_its_ranks_back_where_the_machine_has_them(cores, flags, ranks, monkeypatch):
    checkpoint = harness.read("run/last.ckpt")
    checkpoint["callbacks"]["ExactResume"]["layout"]["the number of ranks"] = 2
    checkpoint["callbacks"]["RunFolder"]["config"]["trainer"] |= {"devices": 2, "strategy": "ddp_spawn"}
    torch.save(checkpoint, "run/last.ckpt")
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    trainer = trainer_of(f"fit --ckpt_path run {flags}", monkeypatch)
    assert trainer.num_devices == ranks
    assert isinstance(trainer.strategy.launcher, ForkLauncher) == (ranks == 2)
