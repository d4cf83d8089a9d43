"""A function's signature and docstring become a command's flags and help."""

import argparse
import inspect
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytest

import lit_seq
from lit_seq.cli.arguments import add_flags, call
from lit_seq.cli.main import COMMANDS, run
from lit_seq.part import Positive


@dataclass
class Borrowed:
    """Options.

    Attributes:
        top_k: Covers 50% of them.
        prefix: Theirs.
    """

    top_k: Positive[int] | None = None
    prefix: str | Sequence[str] = ""
    pattern: str | Sequence[str] = ()
    protect: bool = True


def command(
    *files: str,
    out: str,
    rate: float = 0.5,
    mode: Literal["a", "b"] = "a",
    fast: bool = False,
    group: Sequence[list[str]] = (),
    **options: Annotated[Any, Borrowed],
):
    """Do it.

    Args:
        rate: How quickly.
        prefix: Ours.
    """
    print((files, out, rate, mode, fast, group, options))


def parser_of(function):
    add_flags(parser := argparse.ArgumentParser(), function)
    return parser


@pytest.mark.parametrize(
    ("line", "received"),
    [
        ("-o 1", ((), "1", 0.5, "a", False, (), {})),
        ("x y --out no --rate 2 --mode b --fast", (("x", "y"), "no", 2.0, "b", True, (), {})),
        ("-o o --group a 1 2 --group b 3", ((), "o", 0.5, "a", False, [["a", "1", "2"], ["b", "3"]], {})),
        ("-o o --top-k 3 --prefix null", ((), "o", 0.5, "a", False, (), {"top_k": 3, "prefix": "null"})),
        ("-o o --pattern a --pattern b", ((), "o", 0.5, "a", False, (), {"pattern": ["a", "b"]})),
        ("-o o --protect False", ((), "o", 0.5, "a", False, (), {"protect": False})),
    ],
)
def test_a_command_gets_typed_values_and_only_the_options_that_are_given(line, received, capsys):
    call(command, vars(parser_of(command).parse_args(line.split())))
    assert capsys.readouterr().out == f"{received}\n"


@pytest.mark.parametrize("line", ["x", "-o o --mode c", "-o o --top-k 1.5", "-o o --protect maybe", "-o o --fast=1"])
def test_a_missing_flag_or_a_wrong_value_is_refused(line):
    with pytest.raises(SystemExit):
        parser_of(command).parse_args(line.split())


def test_the_help_is_the_docstrings_with_the_defaults():
    shown = " ".join(parser_of(command).format_help().split())
    for text in ("Do it.", "--rate X How quickly. (default: 0.5)", "--top-k N Covers 50% of them.", "PREFIX Ours."):
        assert text in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_explained(name):
    parser = parser_of(pkgutil.resolve_name(f"lit_seq.{COMMANDS[name][0]}"))
    assert [action.dest for action in parser._actions if action.help[:1] in ("", " ")] == []


@pytest.mark.parametrize(
    "function", [lit_seq.LanguageModel.generate, lit_seq.LanguageModel.minimal_pairs, lit_seq.mine]
)
def test_a_command_that_repeats_a_signature_has_its_defaults(function):
    """These functions import torch, so their commands cannot borrow their flags."""
    repeated = pkgutil.resolve_name(f"lit_seq.{COMMANDS[function.__name__.replace('_', '-')][0]}")
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            assert inspect.signature(repeated).parameters[name].default == parameter.default


def test_greedy_generation_refuses_a_temperature_that_it_would_ignore():
    with pytest.raises(lit_seq.UserError, match="--greedy or --temperature"):
        run(["generate", "model.ckpt", "--greedy", "--temperature", "0.5"])
