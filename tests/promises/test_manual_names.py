"""Each command, flag, setting and Python name that the manual of release 0.2.0 shows still exists."""

import ast
import functools
import hashlib
import inspect
import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

import lit_seq
from tests.pretrained import families
from tests.promises.manual import frozen
from tests.promises.manual.frozen import BREAKS, PAGES, RELEASED, ROOT, example, pages_with
from tests.promises.manual.shell import command_lines, flags_of, help_of, printed_config, run_line, setting

CHECKSUM = "858a72197ccc069fc5807721b5de5a9b08daec335a2d12c9c26642fe305195e6"
NUMBERS = {"N": "2", "K": "2", "X": "0.5"}


def test_the_copy_is_as_it_was_released():
    found = hashlib.sha256(json.dumps(RELEASED, sort_keys=True).encode()).hexdigest()
    assert found == CHECKSUM, "Undo the edit in manual/pages/. A deliberate break is an entry in manual/breaks.yaml."


def test_every_example_and_result_has_a_test():
    tests = "".join(file.read_text("utf-8") for file in Path(__file__).parent.glob("test_manual*.py"))
    names = [f"{name}/{key}" for name, page in PAGES.items() for key in page.get("examples", {})]
    assert [name for name in names if f'"{name}"' not in tests] == []
    names = [f"{name}/{key}" for name, page in PAGES.items() for key in page.get("results", {})]
    assert [name for name in names if f'results("{name}")' not in tests] == []


@pytest.mark.parametrize("entry", BREAKS, ids=lambda entry: entry["old"])
def test_a_break_changes_its_page_and_has_its_line_in_the_changelog(entry):
    page = RELEASED[entry["page"]]
    assert frozen.with_break(page, entry["old"], entry["new"]) != page
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text("utf-8").split())
    assert changelog.count(entry["changelog"]) == 1


def test_a_break_replaces_or_withdraws_whole_words():
    page = {"examples": {"a": "translate --top 2", "b": "translate --top-k 2"}, "flags": ["--top N", "--top-k N"]}
    assert frozen.with_break(page, "--top", "--best") == {
        "examples": {"a": "translate --best 2", "b": "translate --top-k 2"},
        "flags": ["--best N", "--top-k N"],
    }
    assert frozen.with_break(page, "--top", None) == {"examples": {"b": "translate --top-k 2"}, "flags": ["--top-k N"]}


def check_flags(command, words):
    missing = {word for word in words if word.startswith("-")} - flags_of(command)
    assert not missing, f"lit-seq {command} lacks {missing}"


def check_extra(name):
    assert name in tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def check_command(words):
    """Check a command line without running it."""
    match words:
        case ["lit-seq", command, *arguments]:
            assert f"lit-seq {command}" in help_of(command)
            check_flags(command, arguments)
        case ["make", target]:
            assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text("utf-8"), re.M), target
        case ["pip", "install", requirement]:
            check_extra(re.search(r"\[(.*)]", requirement)[1])
        case ["python", "-m", module]:
            assert (ROOT / f"{module.replace('.', '/')}.py").is_file()
        case ["pytest", folder]:
            assert list((ROOT / folder).glob("test_*.py"))
        case ["python", script, *flags] | [script, *flags]:
            source = (ROOT / script).read_text("utf-8")
            assert [flag for flag in flags if f'"{flag}"' not in source] == []


@pytest.mark.parametrize("page", pages_with("commands"))
def test_commands(page):
    for line in PAGES[page]["commands"]:
        check_command(shlex.split(line))


@pytest.mark.parametrize("name", ["README/make", "clusters/check-machine"])
def test_make_targets(name):
    for words in command_lines(example(name)):
        check_command(words)


@pytest.mark.parametrize("page", pages_with("flags"))
def test_flags(page):
    """A parser reads its arguments in order, so it refuses a wrong value before it reaches `--help`."""
    for command, phrases in PAGES[page]["flags"].items():
        for words in map(str.split, phrases):
            check_flags(command, words)
            if len(words) > 1:
                for value in words[-1].split("|"):
                    filled = [NUMBERS.get(word, word) for word in [*words[:-1], value]]
                    run_line(["lit-seq", command, *filled, "--help"])


@pytest.mark.parametrize("page", pages_with("switches"))
def test_switches_take_no_value(page):
    for command, switches in PAGES[page]["switches"].items():
        check_flags(command, switches)
        for switch in switches:
            run_line(["lit-seq", command, switch, "--help"])


@functools.cache
def fit_config(*arguments):
    return printed_config(["fit", *arguments])


def check_settings(config, words):
    """Check that each flag is a setting of the config, and has there the value that follows it, if any does."""
    words = [part for word in words for part in word.split("+=")]
    for flag, value in zip(words[::2], [*words[1::2], None], strict=False):
        if flag == "--config":
            continue
        found = setting(config, flag.removeprefix("--").removesuffix(":keep"))
        if value is None:
            continue
        parts = found if isinstance(found, list) else [found]
        classes = [part["class_path"].split(".")[-1] for part in parts if "class_path" in str(part)]
        is_kept = found == value or parsed(str(found)) == parsed(value)
        assert value in classes or is_kept, f"{flag} {value} gives {found}"


def parsed(value):
    try:
        return ast.literal_eval(value)  # PyYAML takes 1e-3 for a string
    except (SyntaxError, ValueError):
        return yaml.safe_load(value)


@pytest.mark.parametrize("page", pages_with("settings"))
def test_settings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "pretrained":
        Path("google-t5").mkdir()
        families.make("t5", Path("google-t5/t5-small"))
    for group in PAGES[page]["settings"]:
        phrases = [shlex.split(phrase) for phrase in group["shown"]]
        with_values = [word for words in phrases if len(words) > 1 or "+=" in words[0] for word in words]
        config = fit_config(*group.get("under", "").split(), *with_values)
        for words in phrases:
            check_settings(config, words)


@pytest.mark.parametrize("name", ["clusters/torchrun", "clusters/slurm"])
def test_a_launch_script_reads_its_variables_and_its_flags_are_those_of_fit(name):
    (words,) = command_lines(example(name).replace("...", "corpus/train"))
    place = next(place for place, word in enumerate(words) if word.endswith(".sh"))
    script = (ROOT / words[place]).read_text("utf-8")
    variables = [word.partition("=")[0] for word in words[:place] if "=" in word]
    assert [variable for variable in variables if not re.search(rf"\${{?{variable}\b", script)] == []
    check_settings(fit_config(*words[place + 1 :]), words[place + 1 :])


def public(name):
    return functools.reduce(getattr, name.split("."), lit_seq)


@pytest.mark.parametrize("page", pages_with("names"))
def test_names(page):
    for entry in PAGES[page]["names"]:
        name, is_call, arguments = entry.partition("(")
        owner, _, member = name.rpartition(".")
        if owner and member in inspect.get_annotations(public(owner)):  # set on each instance
            continue
        found = public(name)
        if is_call:
            inspect.signature(found).bind("self", *re.findall(r"\w+", arguments))


@pytest.mark.parametrize("page", pages_with("arguments"))
def test_arguments(page):
    for name, arguments in PAGES[page]["arguments"].items():
        missing = set(arguments) - inspect.signature(public(name)).parameters.keys()
        assert not missing, f"{name} lacks {missing}"


@pytest.mark.parametrize("page", pages_with("choices"))
def test_choices(page):
    needed = {"OutlierExposure": {"text": "other.txt"}, "Transformer": {"dim": 16, "feed_forward": 16}}
    needed["ParallelDataModule"] = needed["LinesDataModule"] = {"batch_size": 2}
    for name, values in PAGES[page]["choices"].items():
        kind, argument = name.split(".")
        assert argument in inspect.signature(public(kind)).parameters, name
        for value in values:
            public(kind)(**needed.get(kind, {}), **{argument: value})


@pytest.mark.parametrize("page", pages_with("recipes"))
def test_recipes(page):
    listing = run_line(example("README/recipes").split()).out
    assert set(PAGES[page]["recipes"]) <= {line.split()[0] for line in listing.splitlines()}


def test_corpora():
    listed = re.findall(r"[\w-]+", re.sub(r"-\n +", "-", help_of("download")))
    assert set(PAGES["data"]["corpora"]) <= set(listed)


def test_extras():
    for page in pages_with("extras"):
        for name in PAGES[page]["extras"]:
            check_extra(name)


def test_the_package_reads_the_environment_variables():
    source = "".join(file.read_text("utf-8") for file in Path(lit_seq.__file__).parent.rglob("*.py"))
    names = [name for page in pages_with("environment") for name in PAGES[page]["environment"]]
    assert [name for name in names if f'"{name}"' not in source] == []
