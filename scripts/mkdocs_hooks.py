"""MkDocs hooks that generate the manual's reference from the commands' help, the signatures and the docstrings.

A page asks for generated text with a line such as `<!-- generated: commands -->`, which a Git host does not show.
"""

import contextlib
import inspect
import io
import os
import re
from collections import defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin
from unittest import mock

import docstring_parser
from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter

import lit_seq
from lit_seq.cli import main as cli
from lit_seq.part import Range

ROOT = Path(__file__).parents[1]
ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")  # outside docs/, but part of the site


def on_files(files, config):
    """Add the pages of the repository's root, and the colours of highlighted code."""
    for name in ROOT_PAGES:
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    colours = HtmlFormatter().get_style_defs(".codehilite")
    files.append(File.generated(config, "highlight.css", content=colours))
    return files


def on_page_markdown(markdown, **_):
    """Point links at the site's copies of the root pages, and fill in the generated parts."""
    for name in ROOT_PAGES:
        markdown = markdown.replace(f"../{name}", name)
    generators = {"commands": commands, "recipes": recipes, "python": python_api}
    return re.sub(r"^<!-- generated: (\w+) -->$", lambda marker: generators[marker[1]](), markdown, flags=re.M)


def commands():
    """Return a section for each command, with its `--help`."""
    names = [*cli.LIGHTNING_COMMANDS, *cli.COMMANDS]
    return "\n".join(f"## {name}\n\n{output_of(name, '--help')}" for name in names)


def recipes():
    """Return the list of recipes."""
    return output_of("recipes")


def output_of(*arguments):
    """Return what a command line prints, as a code block."""
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    terminal = mock.patch.dict(os.environ, COLUMNS="110", NO_COLOR="1")
    with terminal, contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        cli.run(arguments)
    return f"```text\n{printed.buffer.getvalue().decode()}```\n"


def python_api():
    """Return a section for each public class and function, grouped by the folder that defines it."""
    by_folder = defaultdict(list)
    for name in lit_seq.__all__:
        public = getattr(lit_seq, name)
        if callable(public):
            folder = public.__module__.split(".")[1] if public.__module__.count(".") > 1 else ""
            by_folder[folder].append(section(name, public))
    return "\n".join(f"## lit_seq/{folder}\n\n" + "\n".join(by_folder[folder]) for folder in sorted(by_folder))


def section(name, public):
    """Describe a function, or a class with its documented methods."""
    origin = f"In `{public.__module__.replace('.', '/')}.py`."
    if not inspect.isclass(public):
        return "\n\n".join([f"### {name}", origin, *description(public, [public])]) + "\n"

    ours = [base for base in public.__mro__ if base.__module__.startswith("lit_seq.")]
    public_bases = [base.__name__ for base in ours[1:] if base.__name__ in lit_seq.__all__]
    if public_bases:
        origin += f" Extends [{public_bases[0]}](#{public_bases[0].lower()})."
    parts = [f"### {name}", origin, *description(public, ours)]
    for method_name, method in documented_methods(ours).items():
        parts.append(f"#### {name}.{method_name}")
        parts += description(method, [method])
    return "\n\n".join(parts) + "\n"


def documented_methods(classes):
    """Return the public methods of the first class, and of its bases up to one that has a section of its own."""
    methods = {}
    for number, base in enumerate(classes):
        if number and base.__name__ in lit_seq.__all__:
            break
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__doc__ and not name.startswith("_"):
                methods.setdefault(name, function)
    return methods


def description(public, documented):
    """Return the paragraphs and tables for a callable. The first of `documented` to explain an argument is quoted."""
    own = docstring(public)
    meanings = {}
    for source in documented:
        for entry in docstring(source).params:
            meanings.setdefault(entry.arg_name.lstrip("*"), entry.description)
    parameters = parameters_of(public)
    parts = [own.description or ""]
    is_explained = any(parameter.name in meanings for parameter in parameters)
    if not inspect.isclass(public) or (parameters and not is_explained):
        parts.insert(0, f"```python\n{public.__name__}({', '.join(map(in_signature, parameters))})\n```")
    if is_explained:
        rows = [argument_row(parameter, meanings.get(parameter.name, "")) for parameter in parameters]
        parts.append(table(["Argument", "Values", "Default", "Meaning"], rows))
    arguments = {parameter.name for parameter in parameters}
    attributes = [entry for entry in own.params if entry.args[0] == "attribute" and entry.arg_name not in arguments]
    if attributes:
        rows = [[f"`{entry.arg_name}`", entry.description] for entry in attributes]
        parts.append(table(["Attribute", "Meaning"], rows))
    return parts


def docstring(public):
    return docstring_parser.parse(public.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)


def parameters_of(public):
    """Return the parameters without `self`. A class whose constructor is a library's has none worth showing."""
    function = public.__init__ if inspect.isclass(public) else public
    if not getattr(function, "__module__", "").startswith("lit_seq."):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.name not in ("self", "cls")]


def in_signature(parameter):
    if parameter.default is parameter.empty:
        return str(parameter.replace(annotation=parameter.empty))
    return f"{parameter.name}={as_code(parameter.default)}"


def argument_row(parameter, meaning):
    default = "" if parameter.default is parameter.empty else f"`{as_code(parameter.default)}`"
    return [f"`{parameter.name}`", ", ".join(dict.fromkeys(allowed(parameter.annotation))), default, meaning]


def as_code(value):
    """Write a default as Python. A part's default is stored as its description, and is shown as a call."""
    if isinstance(value, dict) and "class_path" in value:
        settings = ", ".join(f"{name}={as_code(setting)}" for name, setting in value.get("init_args", {}).items())
        return f"{value['class_path'].removeprefix('lit_seq.')}({settings})"
    return repr(value)


def allowed(annotation):
    """Return the kinds of value that an annotation allows, with their ranges and choices."""
    origin = get_origin(annotation)
    members = get_args(annotation)
    if origin is Annotated:
        limits = "".join(f" ({limit})" for limit in members[1:] if isinstance(limit, Range))
        return [kind + limits for kind in allowed(members[0])]
    if origin in (Union, UnionType):
        return [kind for member in members for kind in allowed(member)]
    if origin is Literal:
        return [f"`{choice!r}`" for choice in members]
    if annotation in (NoneType, None):
        return ["None"]
    if annotation is inspect.Parameter.empty:
        return []
    return [getattr(origin or annotation, "__name__", str(annotation).replace("|", "or"))]


def table(header, rows):
    def cell(text):
        return " ".join(re.sub(r"\n\s*- ", "<br>• ", text or "").split())

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)
