"""Converts `hf:NAME` to an in-memory checkpoint, which every command then treats like any other."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lit_seq
from lit_seq.batch import Batch, pad
from lit_seq.errors import UserError, is_out_of_memory, require, say
from lit_seq.optim.optimizers import AdamW
from lit_seq.optim.schedules import Linear
from lit_seq.part import default
from lit_seq.pretrained.hf_libraries import architecture_of, dropout_keys, extra, model_class, quietly
from lit_seq.pretrained.hf_networks import PretrainedBackbone, PretrainedEncoderDecoder
from lit_seq.pretrained.hf_tokenizer import PretrainedTokenizer, open_tokenizer
from lit_seq.seeds import forked_rng
from lit_seq.tasks.checkpoint import FORMAT, SECTION
from lit_seq.tokenization.tokenizers import EOS, Direction
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.run_folder import RunFolder

_MAX_SENTENCE_TOKENS = 256  # a longer sentence is translated in parts
_LENGTH_RATIO = 1.5  # a tokenizer may spell the target's language in many more pieces than the source's
_TOLERANCE = 0.01  # in nats: far above rounding, and far below any fault


@forked_rng()
def as_checkpoint(name: str) -> dict[str, Any]:
    """Load a hub model (`NAME` or `NAME@REVISION`) or a local folder as a checkpoint, with fine-tuning defaults."""
    model, original = _open(name)
    vocabulary = _vocabulary(model, original, name)
    config = model.config.to_dict()
    dropout = float(next((config[key] for key in dropout_keys(config)), 0))
    settings = {"optimizer": AdamW(1e-4), "schedule": Linear(passes=5)}
    if model.config.is_encoder_decoder:
        task = lit_seq.Translator(PretrainedEncoderDecoder(name, dropout), **settings)
        data = default(lit_seq.ParallelDataModule, batch_tokens=1024, augment=0.0, max_length=vocabulary.longest)
    else:
        task = lit_seq.LanguageModel(PretrainedBackbone(name, dropout), **settings)
        data = default(lit_seq.LinesDataModule, batch_tokens=1024, max_length=1023)
    try:
        task.set_vocabulary(vocabulary)
        task.network.model.load_state_dict(model.state_dict(), assign=True)
        require(
            _log_prob_error(task.eval(), model) < _TOLERANCE,
            "its probabilities differ from the library's. It may transform its logits or keep its cache in its own way",
        )
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise _unsupported(name, model, _cause(error)) from None
    section = {"format": FORMAT, "version": lit_seq.__version__, "model": task.describe()}
    callbacks = {RunFolder.__name__: {"config": {"data": data}}}
    return {SECTION: section, "state_dict": task.state_dict(), "callbacks": callbacks}


def _open(name: str) -> tuple[Any, Any]:
    """Load the `transformers` model and tokenizer, with `weights_only` and without running remote code."""
    folder = Path(name).expanduser()
    is_local = folder.is_dir() or name.startswith(("/", ".", "~")) or name.count("/") > 1
    require(name and (not is_local or (folder / "config.json").is_file()), f"hf:{name}: no config.json is found there.")
    path, _, revision = (str(folder), "", "") if is_local else name.partition("@")
    settings = {"revision": revision or None, "trust_remote_code": False}
    loading = {"dtype": torch.float32, "attn_implementation": "eager", "weights_only": True}
    with quietly():
        try:
            config = extra().AutoConfig.from_pretrained(path, **settings)
            require(not getattr(config, "quantization_config", None), "it is quantized. Take the original model")
            model, report = model_class(config).from_pretrained(path, output_loading_info=True, **loading, **settings)
            tokenizer = open_tokenizer(path, config, revision=revision or None)
        except Exception as error:  # the hub, a damaged file and an unknown model each raise their own
            raise UserError(f"hf:{name} cannot be opened: {_cause(error)}.") from None
    if missing := sorted(report["missing_keys"]):
        raise _unsupported(name, model, f"its files lack {', '.join(missing[:3])}")
    return model, tokenizer


def _cause(error: Exception) -> str:
    """Shorten an error from `transformers` to one line. An out-of-memory error is re-raised instead."""
    if is_out_of_memory(error):
        raise error
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which lit_seq never runs"
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


def _unsupported(name: str, model: Any, cause: str) -> UserError:
    return UserError(f"hf:{name}, of type {model.config.model_type}, cannot translate or score text here: {cause}.")


def _vocabulary(model: Any, original: Any, name: str) -> Vocabulary:
    config = model.config
    size = len(model.get_output_embeddings().weight)
    if original.eos_token_id is None or len(original) <= len(original.added_tokens_decoder) + 1:
        raise _unsupported(name, model, "its tokenizer is missing, or has no token that ends a text")
    if getattr(original, "separate_vocabs", False):
        raise _unsupported(name, model, "its two sides have separate vocabularies")
    # Token counts are unknown, so assume Zipf's law: a tokenizer lists its tokens from common to rare.
    counts = (10**9 // np.arange(10, size + 10)).tolist()
    if not config.is_encoder_decoder:
        start = original.eos_token_id if original.bos_token_id is None else original.bos_token_id
        tokenizer = PretrainedTokenizer.of(original, "text", size, start, ())
        return Vocabulary([tokenizer], counts, _MAX_SENTENCE_TOKENS, architecture=architecture_of(model))

    start = model.generation_config.decoder_start_token_id
    if start is None:
        start = getattr(config, "decoder_start_token_id", None)
    tasks = getattr(config, "task_specific_params", None) or {}
    prefixes = [task["prefix"] for task in tasks.values() if "prefix" in task]
    sides = ("source", "target") if hasattr(original, "spm_source") else ("both",)
    tokenizers = [PretrainedTokenizer.of(original, side, size, start, prefixes) for side in sides]
    target = getattr(original, "target_lang", None)
    return Vocabulary(
        tokenizers,
        counts,
        min(_MAX_SENTENCE_TOKENS, getattr(config, "max_position_embeddings", 2 * _MAX_SENTENCE_TOKENS) // 2),
        _LENGTH_RATIO,
        habits={"translates": True, "language": getattr(original, "source_lang", None) or ""},
        languages={target: {"sources": [original.source_lang]}} if target and not tokenizers[0].language_ids else None,
        sides=_sides(model, original, tokenizers[0].language_ids),
        source_prefix=getattr(config, "prefix", None),
        architecture=architecture_of(model) | {"opening": tokenizers[0].prompt_length},
    )


def _sides(model: Any, original: Any, ids: dict[str, int]) -> dict[str, str] | None:
    """Return the default source and target language that the model's files set, as a fine-tuned model's do."""
    forced = [code for code, index in ids.items() if index == model.generation_config.forced_bos_token_id]
    sides = {
        "source": original.init_kwargs.get("src_lang"),
        "target": next(iter(ids if len(ids) == 1 else forced), original.init_kwargs.get("tgt_lang")),
    }
    sides = {side: code for side, code in getattr(model.config, "lit_seq_languages", sides).items() if code in ids}
    if sides.keys() == {"source"}:  # perhaps just a default of `transformers`, which saves it like a choice
        say(f"Unless you name another, the source language is {sides['source']}, as the model's files say.")
    return sides or None


@torch.no_grad()
def _log_prob_error(task: Any, model: Any) -> float:
    """Return the largest log-probability difference between our cached decoding and a full `transformers` pass."""
    tokenizer = task.vocabulary.source
    line = tokenizer.encode(["One more day."])[0][:4]
    y = task.embeddings.of_target(Batch.of([[*line, EOS]] * 4).inputs)
    if model.config.is_encoder_decoder:
        language = next(iter(tokenizer.named_languages), None)
        template = tokenizer.template(Direction(language, language, ""))
        ids, mask = pad([template.wrap(line[:1]), template.wrap(line)])
        x = task.embeddings.of_source(ids)
        step = functools.partial(task.network.decode, memory=task.network.encode(x, mask))
        size = tokenizer.prompt_length
        prompted = torch.cat([x[:, :size], y[::2, 1:]], 1)
        logits = model(x[:, size:], attention_mask=mask[:, size:], decoder_input_ids=prompted).logits[:, size - 1 :]
    else:
        step = task.network
        logits = model(y[::2]).logits
    state = None
    hidden = []
    for ids in y.split(2, 1):
        output = step(ids, state=state)
        state = output.state
        hidden.append(output.hidden[1::2])
    ours = task.head.log_probs(torch.cat(hidden, 1).flatten(0, 1))
    return float((ours - logits.flatten(0, 1).log_softmax(1)[:, tokenizer.original_ids]).abs().max())
