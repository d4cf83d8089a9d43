"""Runs the command lines of a page in this process, as a shell would, but with a small budget for training."""

import contextlib
import functools
import io
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import yaml

from lit_seq.cli.main import run

_ONE_CPU = ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.precision=32-true"]


class Printed(NamedTuple):
    """The standard output and the standard error of a command."""

    out: str
    err: str


def command_lines(block):
    """Split a block into the words of each command. A backslash or an open quote continues a line."""
    commands = []
    pending = ""
    for line in block.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        with contextlib.suppress(ValueError):
            commands.append(shlex.split(pending, comments=True))
            pending = ""
    assert not pending, f"A quote is left open in {pending}"
    return [words for words in commands if words]


def shell(block, steps=2):
    """Run each command of a block, and return what each printed. `fit` trains for `steps` steps."""
    return [run_line(words, steps) for words in command_lines(block)]


def run_line(words, steps=2):
    """Run `lit-seq`, with any redirections or `echo` piped into it, or `python -c`."""
    words = list(words)
    typed = b""
    if words[0] == "echo":
        typed = f"{words[1]}\n".encode()
        words = words[words.index("|") + 1 :]
    if source := _pop_redirection(words, "<"):
        typed = source.read_bytes()
    destination = _pop_redirection(words, ">")

    with _as_new_process(typed) as (out, err):
        if words[:2] == ["python", "-c"]:
            sys.path.insert(0, str(Path.cwd()))
            exec(words[2], {})
        else:
            assert words[0] == "lit-seq", words
            _lit_seq(words[1:], steps)
    printed = Printed(out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    if destination:
        destination.write_bytes(printed.out.encode())
    return printed


def _pop_redirection(words, sign):
    if sign not in words:
        return None
    place = words.index(sign)
    file = Path(words[place + 1])
    del words[place : place + 2]
    return file


def _lit_seq(arguments, steps):
    if arguments[-1] in ("--help", "--print_config") or any(word.endswith(".help") for word in arguments):
        try:
            run(arguments)
        except SystemExit as stop:
            assert not stop.code, arguments
    elif arguments[0] == "fit":
        run(["fit", f"--trainer.val_check_interval={steps}", *arguments[1:], *_ONE_CPU, f"--trainer.max_steps={steps}"])
    elif arguments[0] in ("validate", "test", "predict"):
        run([*arguments, *_ONE_CPU])
    else:
        run(arguments)


@contextlib.contextmanager
def _as_new_process(typed):
    """Give a command its own streams, and afterwards forget the modules that it took from the working folder."""
    stdin, out, err = (_stream(content) for content in (typed, b"", b""))
    try:
        with mock.patch.multiple(sys, stdin=stdin, stdout=out, stderr=err, path=sys.path.copy(), argv=["lit-seq"]):
            yield out, err
    finally:
        for file in Path.cwd().glob("*.py"):
            sys.modules.pop(file.stem, None)


def _stream(content):
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="\n", write_through=True)


def save(block):
    """Save a block whose first line is a comment that names its file."""
    Path(re.match(r"# (\w+\.\w+)\n", block)[1]).write_text(block, "utf-8")


@functools.cache
def help_of(command):
    return run_line(["lit-seq", command, "--help"]).out


def flags_of(command):
    """Return the flags that a command's help lists, without those that it only mentions in a description."""
    headings = re.findall(r"^ {1,4}(-\S+(?: \S+)*)", help_of(command), re.M)
    return {word.rstrip(",") for heading in headings for word in heading.split() if word.startswith("-")}


def printed_config(arguments):
    """Return the settings that the arguments of `lit-seq` give."""
    return yaml.safe_load(run_line(["lit-seq", *arguments, "--print_config"]).out)


def setting(config, name):
    """Return the setting with this dotted name. In a list of classes, it is that of the last."""
    value = config
    for key in name.split("."):
        if isinstance(value, list):
            value = value[-1]
        value = value.get("init_args", value)
        assert key in value, f"There is no setting {name}"
        value = value[key]
    return value
