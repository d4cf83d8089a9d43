"""The shipped recipes at toy size. Settings are shrunk by name, so a new recipe joins the tests by being shipped."""

import copy
import functools
import inspect
import re

import yaml

import lit_seq
from lit_seq.files import recipe_files
from lit_seq.part import build
from tests import toys

RECIPES = [recipe for recipe in recipe_files() if recipe != "translation/auto"]  # its file holds no settings

_MOST = {
    "(.*_)?(dim|hidden|size|feed_forward)": 16,
    "(.*_)?(layers|heads|slots|blocks|samples|depth|anneal)|max_steps": 2,
    "context": 6,
    "mega_batch": 3,
    "dropout_warmup|start": 1,
}
_DATA = {"batch_tokens": 40, "batch_size": 4, "bptt": 8, "threads": 1}


def _shrink(value, name=""):
    if isinstance(value, dict):
        return {key: _shrink(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [4, 6][: len(value)] if name == "cutoffs" else [_shrink(item, name) for item in value]
    limits = [most for pattern, most in _MOST.items() if re.fullmatch(pattern, name)]
    return min(value, *limits) if limits and type(value) is int else value


def _read(recipe):
    return copy.deepcopy(_parsed(recipe))


@functools.cache
def _parsed(recipe):
    text = recipe_files()[recipe].read_text()
    return yaml.safe_load(re.sub(r"(?<=: )(\d+)(?=e-?\d)", r"\1.0", text))  # PyYAML takes 1e-3 for a string


def _class(entry):
    return getattr(lit_seq, entry["class_path"].removeprefix("lit_seq."))


def _described(entry):
    """Spell out the defaults, without making a model of full size."""
    if isinstance(entry, list):
        return [_described(item) for item in entry]
    if not (isinstance(entry, dict) and "class_path" in entry):
        return entry
    parameters = inspect.signature(_class(entry).__init__).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    arguments = defaults | entry.get("init_args", {})
    return entry | {"init_args": {name: _described(value) for name, value in arguments.items()}}


def model(recipe, **settings):
    """The recipe's model, with those of `settings` that it has."""
    description = _shrink(_described(_read(recipe)["model"]))
    arguments = description["init_args"]
    arguments |= {name: value for name, value in (settings | {"compile": False}).items() if name in arguments}
    return build(description)


def data(recipe, count=28, valid=7):
    """The recipe's DataModule, on `count` toy examples."""
    entry = _read(recipe)["data"]
    kind, arguments = _class(entry), entry.get("init_args", {})
    arguments |= {name: value for name, value in _DATA.items() if name in inspect.signature(kind).parameters}
    text = toys.pairs if kind is lit_seq.ParallelDataModule else toys.lines
    if kind.contiguous and arguments.get("tokenizer", {}).get("class_path", "lit_seq.Words") != "lit_seq.Words":
        arguments["bptt"] *= 4
    if arguments.get("tokenizer", {}).get("class_path") == "lit_seq.Characters" and "batch_tokens" in arguments:
        arguments["batch_tokens"] *= 4
    count //= 1 + arguments.get("both_ways", False)
    return kind(**build(arguments) | {"train": text(count), "valid": text(valid, seed=1)})


def distinct_recipes():
    """One recipe for each combination of classes and options. The others differ from one of these in numbers alone."""

    def without_numbers(value):
        if isinstance(value, dict):
            return {key: without_numbers(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(without_numbers, value))
        return bool(value) if type(value) in (int, float) else value

    def kind(recipe):
        settings = _read(recipe)
        parts = [
            _described(settings["model"]),
            _described(settings["data"]),
            settings.get("trainer", {}).get("callbacks"),
        ]
        return repr(without_numbers(parts)).replace("'size': None", "'size': True")  # of a vocabulary

    return list({kind(recipe): recipe for recipe in RECIPES}.values())


def callbacks(recipe):
    """Those of the recipe's callbacks that are ours."""
    entries = _read(recipe).get("trainer", {}).get("callbacks", [])
    return [_class(each)(**each.get("init_args", {})) for each in entries if each["class_path"].startswith("lit_seq.")]
