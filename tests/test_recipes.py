import pytest
import yaml

import lit_seq
from lit_seq.cli.main import run
from lit_seq.files import recipe_files
from lit_seq.part import build, plain
from tests import toys


def read(recipe):
    return yaml.safe_load(recipe_files()[recipe].read_text())


@pytest.mark.parametrize(
    ("recipe", "task", "kind"),
    [
        ("translation/tiny", lit_seq.Translator, lit_seq.ParallelDataModule),
        ("translation/self-paced", lit_seq.SelfPacedTranslator, lit_seq.ParallelDataModule),
        ("lm/tiny", lit_seq.LanguageModel, lit_seq.BPTTDataModule),
    ],
)
def test_a_default_recipe_equals_the_python_defaults(recipe, task, kind):
    settings = read(recipe)
    assert build(settings["model"]).describe() == task().describe()
    data, usual = kind(**settings["data"]["init_args"]), kind()
    assert data.settings() == usual.settings()
    assert getattr(data, data.batch_setting) == getattr(usual, usual.batch_setting)


def parsed(capsys, *flags):
    with pytest.raises(SystemExit):
        run(["fit", "--config", *flags, "--print_config"])
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize("recipe", recipe_files())
def test_the_command_builds_a_recipe_as_python_does(recipe, capsys):
    found, written = parsed(capsys, recipe), read(recipe)
    assert build(found["model"]).describe() == build(written["model"]).describe()
    for name, value in written["data"].get("init_args", {}).items():
        assert plain(build(found["data"]["init_args"][name]), name) == plain(build(value), name)


def test_a_part_of_another_class_starts_from_its_own_defaults(capsys):
    flags = [
        "--model.optimizer=SGD",
        "--model.network=LSTM",
        "--data=LinesDataModule",
        "--data.tokenizer=SentencePiece",
    ]
    found = parsed(capsys, "lm/character", "--data.train=text", "--data.tokenizer.size=99", *flags)
    model, data = found["model"]["init_args"], found["data"]["init_args"]
    assert model["optimizer"] == lit_seq.SGD().describe() and data["tokenizer"] == lit_seq.SentencePiece().describe()
    assert model["network"]["init_args"]["layers"] == 2 and data["train"] == "text"


@pytest.mark.parametrize("recipe", ["translation/tiny", "translation/small", "translation/base"])
def test_the_plain_translation_recipes_can_be_exported(recipe, tmp_path):
    description = read(recipe)["model"]
    description["init_args"]["network"]["init_args"] |= {"dim": 16, "feed_forward": 16}
    model = build(description)
    model.set_vocabulary(toys.pair_data().vocabulary)
    assert lit_seq.load(lit_seq.export(model, tmp_path / "out")).translate(["cat"], beam=1) == model.translate(
        ["cat"], 1
    )


def test_the_command_lists_every_recipe_with_its_purpose(capsys):
    run(["recipes"])
    rows = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert [name for name, _ in rows] == list(recipe_files())
    assert all(purpose.endswith(".") for _, purpose in rows)
