"""Adds to what the tests hold us to: `python -m tests.promises.record`. Nothing that is recorded is changed."""

import inspect
import json
import os
import tempfile
from pathlib import Path

import torch

import lit_seq
from lit_seq.cli.main import build_parser
from lit_seq.recipes import recipe_files
from lit_seq.tasks.checkpoint import FORMAT
from tests import toys

HERE = Path(__file__).parent
LINES = ["ant bee", "cat zebra dog"]
_USED = ("translate", "search", "score", "generate", "surprisal", "tag", "embed", "load_from_checkpoint")
_DATA = {"translator": toys.pair_data, "language-model": toys.text_data}


def _arguments(function):
    """Each argument's place, if it can be given by position, and whether it must be given."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return {
        each.name: [place if each.kind is each.POSITIONAL_OR_KEYWORD else None, each.default is each.empty]
        for place, each in enumerate(parameters)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def interface():
    """Everything public, each with its arguments or flags."""
    found = {f"recipe {name}": {} for name in recipe_files()}
    for name in lit_seq.__all__:
        value = getattr(lit_seq, name)
        found[name] = _arguments(value.__init__ if isinstance(value, type) else value)
        hooks = {key for key, member in vars(value).items() if inspect.isfunction(member) and key[0] != "_"}
        is_base = isinstance(value, type) and lit_seq.Part in value.__bases__
        for method in sorted(hooks if is_base else {each for each in _USED if hasattr(value, each)}):
            found[f"{name}.{method}"] = _arguments(getattr(value, method))
    commands = next(action.choices for action in build_parser()._actions if action.dest == "command")
    for name, command in commands.items():
        flags = {flag: [None, action.required] for action in command._actions for flag in action.option_strings}
        found[f"command {name}"] = flags
    return found


def data_for(name):
    return _DATA.get(name, toys.pair_data)()


def outputs(model):
    """What a model makes of `LINES`: numbers, and text."""
    if isinstance(model, lit_seq.SentenceEmbedder):
        return {"numbers": model.embed(LINES).ravel().tolist(), "text": []}
    if isinstance(model, lit_seq.LanguageModel):
        scores, text = model.score(LINES), [model.generate("ant", 5, temperature=0)]
    else:
        scores, text = model.score(LINES, [line.upper() for line in LINES]), model.translate(LINES)
    return {"numbers": [each for score in scores for each in score["token_log_probs"]], "text": text}


def _record_runs():
    models = {
        "translator": lambda: toys.translator(dim=8),
        "self-paced": lambda: lit_seq.SelfPacedTranslator(toys.transformer(8)),
        "language-model": lambda: toys.language_model(dim=8),
        "embedder": lambda: lit_seq.SentenceEmbedder(lit_seq.Averaging(8)),
    }
    for name, make in models.items():
        if not (folder := HERE / f"format-{FORMAT}" / name).exists():
            torch.manual_seed(0)
            run = lit_seq.RunFolder(os.path.relpath(folder))
            toys.trainer(max_steps=30, val_check_interval=30, callbacks=[run]).fit(make(), data_for(name))
            (folder / "expected.json").write_text(json.dumps(outputs(lit_seq.load(folder))) + "\n")
            for spare in (".lock", "last.ckpt"):
                (folder / spare).unlink(missing_ok=True)


def main():
    file = HERE / "interface.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    merged = known | {name: arguments | known.get(name, {}) for name, arguments in interface().items()}
    file.write_text(
        "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(merged[key])}" for key in sorted(merged)) + "\n}\n"
    )
    with tempfile.TemporaryDirectory() as os.environ["LIT_SEQ_CACHE"]:
        _record_runs()


if __name__ == "__main__":
    main()
