"""Where jsonargparse misreads a value, or explains a mistake at too great a length."""

import contextlib
import datetime
import json
import pydoc
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jsonargparse
import yaml
from jsonargparse import _typehints

from lit_seq.errors import require
from lit_seq.part import Part, is_public
from lit_seq.tasks.task import Task

NO_RECIPE = "Both a model and a DataModule are needed. Start from a recipe with --config."

_TOKEN_FLAG = re.compile(r"--data\.(?:init_args\.)?(\w*tokenizer)\.(?:init_args\.)?(unknown|end|marker)(?:=(.*))?")
_COUNT_OR_SHARE = re.compile(r"trainer\.(limit_\w+|overfit)_batches")
_UNITS = {
    "days": "d(?:ays?)?",
    "hours": "h(?:ours?|rs?)?",
    "minutes": "m(?:inutes?|ins?)?",
    "seconds": "s(?:econds?|ecs?)?",
}
_DURATION = re.compile("".join(rf"(?:(?P<{unit}>\d{{1,8}}(?:\.\d+)?){mark})?" for unit, mark in _UNITS.items()))
_NOISE = ("Does not validate", "Errors:", "Expected a <class 'NoneType'>", "Given value", "Problem with", "Subtypes:")
_LONGEST = 300


@contextlib.contextmanager
def mended_parser() -> Iterator[None]:
    """Work around two faults of jsonargparse, which has no setting for either, for as long as it parses."""
    load_yaml, discard_arguments = jsonargparse.get_loader("yaml"), _typehints.discard_prior_init_args

    def load_value(text: str) -> Any:
        """It reads a value such as `##` as a YAML comment, and hands a nested flag's `null` on as `None`."""
        if text == "None":
            return None
        return text if re.fullmatch(r"#.*", text) else load_yaml(text)

    def forget_other_class(parser: Any, before: Any, value: Any, mode: str | None = None) -> None:
        """It hands a replaced part's arguments on to the new one, so that SGD would get Muon's momentum.

        A task or a DataModule does keep them, and so does a user's subclass of the part that it replaces.
        """
        if mode is None and before and before["class_path"] not in (None, value["class_path"]):
            kind = pydoc.locate(value["class_path"])
            is_part = isinstance(kind, type) and issubclass(kind, Part) and not issubclass(kind, Task)
            mode = "discard" if is_part and not _extends(kind, pydoc.locate(before["class_path"])) else "keep"
        discard_arguments(parser, before, value, mode)

    jsonargparse.set_loader("yaml", load_value, exceptions=(yaml.YAMLError,))
    _typehints.discard_prior_init_args = forget_other_class
    try:
        yield
    finally:
        jsonargparse.set_loader("yaml", load_yaml, exceptions=(yaml.YAMLError,))
        _typehints.discard_prior_init_args = discard_arguments


def _extends(kind: Any, replaced: Any) -> bool:
    """Whether `kind` is a user's subclass of `replaced`. Our own, such as `Adam` of `AdamW`, are other methods."""
    return isinstance(replaced, type) and issubclass(kind, replaced) and not is_public(kind)


def keep_counts_whole(parser: jsonargparse.ArgumentParser) -> None:
    """Read `--trainer.limit_val_batches 1` as one batch. The parser would try `float` first, and 1.0 means all."""
    for action in parser._actions:
        if _COUNT_OR_SHARE.fullmatch(action.dest):
            action._typehint = int | float | None  # type: ignore[attr-defined]


def as_duration(flag: str, value: Any) -> Any:
    """Read `90s`, `30m` or `1h30m` as a time. Lightning's own `DD:HH:MM:SS`, and any other type, pass as they are."""
    if not isinstance(value, str) or re.fullmatch(r"\d+(:\d\d){3}", value.strip()):
        return value
    found = _DURATION.fullmatch(value.replace(" ", "").lower())
    amounts = {unit: float(amount) for unit, amount in found.groupdict().items() if amount} if found else {}
    require(amounts, f"{flag} {value} is no time. Give one such as 90s, 30m, 2h, 1h30m or 1d, or DD:HH:MM:SS.")
    return datetime.timedelta(**amounts)


def with_tokens_as_text(flags: Sequence[str]) -> Iterator[str]:
    """Pass on the flags, but a token's spelling as a config, since the parser takes the flag `[UNK]` for a list."""
    rest = iter(flags)
    for flag in rest:
        if found := _TOKEN_FLAG.fullmatch(flag):
            tokenizer, name, value = found.groups()
            token = {name: next(rest, "") if value is None else value}
            yield "--config=" + json.dumps({"data": {"init_args": {tokenizer: {"init_args": token}}}})
        else:
            yield flag


def shorten(message: str) -> str:
    """Keep the setting and the cause from the parser's nested account of every type that it tried."""
    if "required" in message and re.search(r"\b(fit|validate|test|predict)\.(data|model)\b", message):
        return NO_RECIPE
    setting = ".".join(dict.fromkeys(re.findall(r'Parser key "([^"]+)"', message)))
    lines = (line.strip(" -") for line in re.sub(r'Parser key "[^"]+":', "", message).splitlines())
    text = ". ".join(dict.fromkeys(line.rstrip(".") for line in lines if line and not line.startswith(_NOISE)))
    text = re.sub(r"Expected a path but .*? invalid\. Expected a dot import path string:", "There is no class", text)
    text = re.sub(r"(?:a )?<class '(?:[\w.]+\.)?(\w+)'>", r"\1", text).replace("a typing.Literal", "one of ")
    missing = re.search(r"No module named '([\w.]+)'", message)
    cure = f" For a module of your own, pass --import {missing[1]}." if missing else ""
    return f"{f'--{setting}: ' if setting else ''}{text[:_LONGEST]}.{cure}"
