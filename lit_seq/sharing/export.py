"""Writing a model, or its tokenizers, for other people or programs, without training state or local file paths."""

import base64
import copy
import dataclasses
import inspect
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Literal

import lightning
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

import lit_seq
from lit_seq.errors import UserError, require, say, warn
from lit_seq.files import local_path
from lit_seq.loading import load
from lit_seq.part import checked, find_class
from lit_seq.sharing.model_card import CARD_FILE, base_name, card_of
from lit_seq.tasks.checkpoint import FORMAT, SECTION, VOCABULARY, text_to_tensor
from lit_seq.tasks.task import Task
from lit_seq.tokenization.vocabulary import Vocabulary, pack_tokenizers, unpack_tokenizers
from lit_seq.training.resuming import AtomicCheckpointIO
from lit_seq.translation.ctranslate2_conversion import checked_engine, save_converted
from lit_seq.translation.ctranslate2_engine import VOCABULARY_FILE, import_ctranslate2


@checked
def export(
    model: Task | str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: Literal["checkpoint", "ctranslate2", "tokenizers", "transformers"] = "ctranslate2",
    quantization: Literal["float32", "int8"] = "float32",
) -> Path:
    """Write a model and its model card atomically into the new or empty folder `out`, and return the folder.

    Args:
        model: A trained model, or what `lit_seq.load` opens.
        out: The folder to write, which must be new or empty.
        to: `checkpoint` omits the training state. `tokenizers` writes only each side's `.vocab` list and
            SentencePiece `.model`. `ctranslate2` adds the model itself: a `Transformer`, a `CausalTransformer` or a
            pretrained one. `transformers` writes a pretrained model as a folder that `from_pretrained` opens.
        quantization: The type in which a CTranslate2 export stores the weights.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, Task):
        raise UserError(f"{type(model).__name__} cannot be exported. Give the checkpoint or the run that it came from.")
    require(to == "ctranslate2" or quantization == "float32", "quantization is for ctranslate2. Leave it out.")
    require(
        to != "transformers" or model.vocabulary.architecture,
        "Only a model that came from transformers (hf:NAME) can go back to it. Try --to ctranslate2.",
    )
    out = local_path(out).resolve()
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty. Choose another --out.")
    vocabulary = shared_vocabulary(model)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as name:
            folder = Path(name) / "export"
            folder.mkdir()
            if to == "checkpoint":
                AtomicCheckpointIO().save_checkpoint(shared_checkpoint(model), folder / "best.ckpt")
            elif to == "transformers":
                model.network.save_pretrained(folder, vocabulary)
            elif to == "ctranslate2" and vocabulary.architecture:
                original = Path(name) / "transformers"
                model.network.save_pretrained(original, vocabulary)
                _convert(model, folder, quantization, original)
            elif to == "ctranslate2":
                _convert(model, folder, quantization)
            if to in ("ctranslate2", "tokenizers"):
                vocabulary.source.save(folder / "source")
                vocabulary.target.save(folder / "target")
            if to == "ctranslate2":
                (folder / VOCABULARY_FILE).write_text(vocabulary.to_json())
            (folder / CARD_FILE).write_text(card_of(model, to), "utf-8")
            if sys.platform == "win32" and out.exists():
                out.rmdir()  # Windows replaces no folder, not even an empty one
            folder.replace(out)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
    if to == "ctranslate2" and (vocabulary.search_defaults or {}).get("mbr"):
        warn("The model's own search is MBR, which CTranslate2 lacks. The export uses beam search, with a lower chrF.")
    say(f"Wrote {', '.join(sorted(file.name for file in out.iterdir()))} to {out}")
    return out


def _convert(model: Task, folder: Path, quantization: str, pretrained: Path | None = None) -> None:
    """Convert a model to CTranslate2, checking that its float32 conversion reproduces the model's scores."""
    if any(weight.element_size() < 4 for weight in model.parameters()):
        model = copy.deepcopy(model).float()
    save = partial(_convert_pretrained, pretrained) if pretrained else partial(save_converted, model)
    try:
        save(folder, "float32")
        checked_engine(model, folder)
    except UserError as error:
        form = "transformers" if pretrained else "checkpoint"
        raise UserError(f"{error} You can share the model with --to {form}.") from None
    if quantization != "float32":
        save(folder, quantization)


def _convert_pretrained(original: Path, folder: Path, quantization: str) -> None:
    converter = import_ctranslate2().converters.TransformersConverter(str(original))
    try:
        converter.convert(str(folder), quantization=quantization, force=True)
    except (ValueError, NotImplementedError) as error:
        cause = str(error).partition(" (supported")[0]
        raise UserError(f"CTranslate2's converter refuses this model: {cause}.") from None


def shared_checkpoint(model: Task) -> dict[str, Any]:
    """Return a checkpoint without training state or local paths. It can be used and fine-tuned, but not resumed."""
    description = _with_bare_names(model.describe())
    if model.vocabulary.architecture:
        network = description["init_args"]["network"]["init_args"]
        network["name"] = base_name(network["name"])
    section = {"format": FORMAT, "version": lit_seq.__version__, "model": description}
    section |= {"fine_tuning_lr": model.fine_tuning_lr, "provenance": model.provenance}
    weights = model.state_dict() | {VOCABULARY: text_to_tensor(shared_vocabulary(model).to_json())}
    return {"pytorch-lightning_version": lightning.__version__, SECTION: section, "state_dict": weights}


def shared_vocabulary(model: Task) -> Vocabulary:
    """Return the model's vocabulary with local file paths removed. It tokenizes exactly as before."""
    vocabulary = model.vocabulary
    if vocabulary.architecture:
        architecture = json.loads(json.dumps(vocabulary.architecture))
        architecture["config"].pop("_name_or_path", None)
        return dataclasses.replace(vocabulary, architecture=architecture)
    packed = _with_bare_names(pack_tokenizers(vocabulary.tokenizers))
    for entry in packed:
        if entry["class_path"] == "lit_seq.SentencePiece" and entry["init_args"]["file"]:  # it names its training files
            pieces: Any = ModelProto.FromString(base64.b64decode(entry["state"]["model"]))
            pieces.trainer_spec.ClearField("input")
            pieces.trainer_spec.ClearField("model_prefix")
            entry["state"] = entry["state"] | {"model": base64.b64encode(pieces.SerializeToString()).decode()}
    return dataclasses.replace(vocabulary, tokenizers=unpack_tokenizers(packed))


def _with_bare_names(value: Any, is_path: bool = False) -> Any:
    """Return a copy of a nested config in which each `Path` setting holds only the file's name."""
    if isinstance(value, list):
        return [_with_bare_names(item, is_path) for item in value]
    if isinstance(value, dict) and "class_path" in value:
        parameters = inspect.signature(find_class(value["class_path"]).__init__).parameters
        paths = {name for name, parameter in parameters.items() if "Path" in str(parameter.annotation)}
        arguments = {key: _with_bare_names(item, key in paths) for key, item in value["init_args"].items()}
        return value | {"init_args": arguments}
    return PurePath(value).name if is_path and isinstance(value, str) else value
