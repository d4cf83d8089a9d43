"""The model card: what a model is, what it was trained on, how good it is, and how to use it."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

import lit_seq
from lit_seq.errors import counted, require
from lit_seq.readers.language_codes import language_name
from lit_seq.tokenization.source_features import untagged
from lit_seq.tokenization.tokenizers import one_line
from lit_seq.translation.language_pairs import offered_directions

CARD_FILE = "README.md"
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_TITLES = {"Translator": "Translator", "LanguageModel": "Language model", "SentenceEmbedder": "Sentence embedder"}


def info(model: Any) -> str:
    """Return the model card, in Markdown, of a model or of anything that `lit_seq.load` opens or `export` writes."""
    if isinstance(model, str | os.PathLike):
        folder = Path(model).expanduser()
        is_export = any((folder / name).is_file() for name in ("model.bin", "source.vocab", "model.safetensors"))
        is_export |= (folder / "best.ckpt").is_file() and not (folder / "config.yaml").exists()
        if not is_export or not (folder / CARD_FILE).is_file():
            return info(lit_seq.load(model))
    elif not hasattr(model, "provenance"):
        folder = model.folder
    else:
        return card_of(model, "checkpoint")
    require((folder / CARD_FILE).is_file(), f"{folder} holds no model card. Export the model again.")
    return (folder / CARD_FILE).read_text("utf-8", "replace")


def card_of(model: Any, form: str) -> str:
    """Render the template `model_card.md` for a model. `form` is the export format, such as `checkpoint`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), finalize=_escaped, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters.update(counted=counted, grouped="{:,}".format, language=_language)
    vocabulary = model.vocabulary
    directions = offered_directions(vocabulary) if hasattr(model, "translate") else {}
    options = next(iter(directions.values())).given() if directions else {}
    return templates.get_template("model_card.md").render(
        model=model,
        form=form,
        run=model.provenance,
        title=next((_TITLES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _TITLES), "Model"),
        directions=list(directions),
        languages={language for pair in directions for language in pair},
        flags=one_line("".join(f" --{key.replace('_', '-')} {shlex.quote(value)}" for key, value in options.items())),
        network=base_name(model.network.name) if vocabulary.architecture else type(model.network).__name__,
        parameters=sum(weight.numel() for weight in model.parameters()),
        tokenizers=[f"{len(side):,} tokens ({type(untagged(side)).__name__})" for side in vocabulary.tokenizers],
        version=lit_seq.__version__,
    )


def _escaped(value: Any) -> str:
    """Keep a user's text from being read as Markdown or HTML."""
    return value if isinstance(value, Markup) else _MARKDOWN.sub(r"\\\g<0>", " ".join(str(value).split()))


def _language(code: str) -> str:
    return code if language_name(code) == code else f"{language_name(code)} ({code})"


def base_name(name: str) -> str:
    """Return a pretrained model's name on the hub, or the last part of its path."""
    is_local = name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).is_dir()
    return Path(name).name if is_local else name
