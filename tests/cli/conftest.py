import copy
import io
import sys
from types import SimpleNamespace

import pytest

from lit_seq.cli.main import run
from tests import toys


@pytest.fixture(scope="session")
def models(tmp_path_factory, copy_model):
    """The checkpoints of a translator and of a language model."""
    folder = tmp_path_factory.mktemp("models")
    for name, model in (("translator", copy.deepcopy(copy_model)), ("lm", toys.language_model())):
        if name == "lm":
            model.set_vocabulary(toys.text_data().vocabulary)
        trainer = toys.trainer()
        trainer.strategy.connect(model)
        model.trainer = trainer
        trainer.save_checkpoint(folder / name)
    return SimpleNamespace(translator=folder / "translator", lm=folder / "lm")


@pytest.fixture
def command(tmp_path, monkeypatch, capsysbinary):
    """Run a command in an empty folder, on lines or bytes as its standard input, and return its lines of output."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, given=()):
        data = given if isinstance(given, bytes) else "".join(f"{line}\n" for line in given).encode()
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
        run([*map(str, arguments), "--device", "cpu"])
        return capsysbinary.readouterr().out.decode().splitlines()

    return call
