"""A command is a function: its signature gives the flags, and its docstring the help.

A parameter without a default, before any `*`, is a positional argument. Any other is a flag: `top_k` is `--top-k`.
A `bool` that is false by default is a switch, a `Literal` lists the choices, and a list's flag may be repeated.
`**options: Annotated[Any, Search]` adds the optional parameters of `Search`, and receives those that are given.

This builds on argparse, since jsonargparse has no dashes, switches or repeated flags for signatures, and reads values
as YAML.
"""

import argparse
import inspect
import os
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import docstring_parser

import lit_seq
from lit_seq.errors import UserError, require
from lit_seq.files import is_pretrained, is_url, local_path, no_such_model
from lit_seq.loading import is_exported

_SHORT_FLAGS = {"input": ["-i"], "output": ["-o"], "out": ["-o"], "reference": ["-r"]}
_SHARED_HELP = {  # for a parameter that the docstring leaves out
    "model": "A checkpoint, a run folder, an export, or hf:NAME for a pretrained model.",
    "device": "The device, such as cpu, mps or cuda:1. auto takes cuda if there is one.",
    "input": "The file to read, or - for standard input.",
    "output": "The file to write, or - for standard output.",
    "encoding": "The encoding of files that are not UTF-8 and have no byte-order mark.",
    "group": "A group's name, then its members, which differ only in seed. Each group is tested against the first.",
    "to": "The target language, for a translator that has several.",
    "source_language": "The source language, for a pretrained translator that needs a source language code.",
    "source_prefix": "A task prefix to put before each source, as T5 needs. By default, the one used in training.",
}
_LISTS = (list, Sequence, Collection)
# torch and oneDNN each cache CPU kernels for 1,024 tensor shapes. A long input fills both caches, 1 GB in all.
_KERNEL_CACHES = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY")


def add_flags(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    """Give a parser the description and the arguments of a command."""
    parser.description = _docstring(function).description
    parameters = dict(inspect.signature(function).parameters)
    sources = [function]
    if options := parameters.pop("options", None):
        sources += options.annotation.__metadata__
    helps: dict[str, str | None] = {}
    for source in sources:
        helps = {entry.arg_name: entry.description for entry in _docstring(source).params} | helps
        for name, parameter in inspect.signature(source).parameters.items():
            if parameter.default is not parameter.empty:
                parameters.setdefault(name, parameter)
    for name in getattr(function, "lacks", ()):  # parameters of `**options` that this command does not support
        del parameters[name]
    for name, parameter in parameters.items():
        _add_flag(parser, parameter, helps.get(name) or _SHARED_HELP.get(name, ""))


def call(function: Callable[..., Any], values: dict[str, Any]) -> None:
    """Call a command's function with its parsed arguments."""
    starred = inspect.getfullargspec(function).varargs
    function(*values.pop(starred or "", ()), **values)


def _docstring(function: Callable[..., Any]) -> docstring_parser.Docstring:
    return docstring_parser.parse(function.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)


def _add_flag(parser: argparse.ArgumentParser, parameter: Parameter, meaning: str) -> None:
    name = parameter.name
    default = parameter.default
    types = _alternatives(parameter.annotation)
    takes_list = any(get_origin(kind) in _LISTS for kind in types)
    if default not in (parameter.empty, None, "", ()) and default is not False:
        meaning += f" (default: {default})"
    settings: dict[str, Any] = {"help": meaning.replace("%", "%%")}
    if parameter.kind is parameter.VAR_POSITIONAL:
        parser.add_argument(name, nargs="*", default=[], metavar=name.upper(), **settings)
        return
    if parameter.kind is not parameter.KEYWORD_ONLY and default is parameter.empty:
        parser.add_argument(name, nargs="+" if takes_list else None, metavar=name.upper(), **settings)
        return

    kind = types[0]
    if takes_list and not isinstance(default, str):
        settings["action"] = "append"
        settings["help"] += " May be repeated."
    if default is False:
        settings["action"] = "store_true"
    elif kind is bool:
        settings |= {"type": boolean, "metavar": "{true,false}"}
    elif kind in (int, float):
        settings |= {"type": kind, "metavar": "N" if kind is int else "X"}
    elif get_origin(kind) is Literal:
        settings["choices"] = get_args(kind)
    elif kind == Sequence[list[str]]:
        settings |= {"nargs": "+", "metavar": ("NAME", "MEMBER")}
    flags = [*_SHORT_FLAGS.get(name, []), f"--{name.replace('_', '-')}"]
    parser.add_argument(*flags, default=argparse.SUPPRESS, required=default is parameter.empty, **settings)


def _alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union annotation, stripped of `Annotated` metadata."""
    if get_origin(annotation) is Annotated:
        return _alternatives(annotation.__origin__)
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _alternatives(member)]
    return [annotation]


def boolean(text: str) -> bool:
    """Read `true` or `false`. argparse reports a `ValueError` under this function's name."""
    return bool(["false", "true"].index(text.lower()))


def load_model(path: str, device: str, method: str | None = None) -> Any:
    """Load a command's `MODEL` onto its `--device`, and refuse one that lacks `method`."""
    require(is_url(path) or is_pretrained(path) or local_path(path).exists(), no_such_model(path))
    model = lit_seq.load(path, device if is_exported(path) else _torch_device(device))
    require(not method or hasattr(model, method), f"{path} holds a {type(model).__name__}, which cannot {method}.")
    return model


def _torch_device(device: str) -> str:
    for cache in _KERNEL_CACHES:
        os.environ.setdefault(cache, "64")
    import torch

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"--device {device} is not available here. Try --device cpu.") from None
    return device


def named_groups(flags: Sequence[list[str]], singles: Sequence[str]) -> dict[str, list[str]]:
    """Return the members of each `--group` by group name. Either groups or ungrouped `singles` must be given."""
    require(bool(flags) != bool(singles), "Give the inputs either singly or with --group.")
    groups = {name: members for name, *members in flags}
    require(len(groups) == len(flags), "Two groups have the same name. Give each its own.")
    for name, members in groups.items():
        is_member = local_path(name).is_file() or (local_path(name) / "metrics.csv").exists()
        require(members and not is_member, f"--group {name}: give a name first, and then the group's members.")
        require(len(set(members)) == len(members), f"--group {name} has a member twice. Give each seed once.")
    return groups
