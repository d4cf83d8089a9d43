"""A model's weights and vocabulary for sharing, without training state or the training machine's file paths."""

import base64
import dataclasses
import inspect
import json
from pathlib import PurePath
from typing import Any

import lightning
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

import lit_seq
from lit_seq.part import find_class
from lit_seq.sharing.model_card import base_name
from lit_seq.tasks.checkpoint import FORMAT, SECTION, VOCABULARY, text_to_tensor
from lit_seq.tasks.task import Task
from lit_seq.tokenization.vocabulary import Vocabulary, pack_tokenizers, unpack_tokenizers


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
