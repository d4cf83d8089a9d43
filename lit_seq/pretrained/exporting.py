"""Writing a pretrained model, fine-tuned or not, as a folder that the library opens."""

from pathlib import Path
from typing import Any

from lit_seq.messages import say
from lit_seq.pretrained.architecture import empty_model
from lit_seq.pretrained.languages import language_tokens
from lit_seq.pretrained.library import quietly
from lit_seq.pretrained.lora import merged_weights
from lit_seq.pretrained.tokenizer import open_tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary


def write_folder(model: Any, vocabulary: Vocabulary, folder: Path) -> None:
    """Write the model with any adapters merged, set to translate in its latest direction."""
    tokenizer: Any = vocabulary.source
    plain = empty_model(vocabulary.architecture or {})
    plain.load_state_dict(merged_weights(model))
    folder.mkdir(exist_ok=True)
    tokenizer.write_files(folder)
    original = open_tokenizer(folder)
    if plain.config.is_encoder_decoder:
        _set_direction(plain, original, vocabulary)
    with quietly():
        plain.save_pretrained(folder)
        original.save_pretrained(folder)


def _set_direction(model: Any, original: Any, vocabulary: Vocabulary) -> None:
    tokenizer: Any = vocabulary.source
    sides, tokens, generation = dict(vocabulary.sides or {}), language_tokens(original), model.generation_config
    model.config.prefix, model.config.lit_seq_languages = vocabulary.source_prefix, sides
    if not (generation.max_length or generation.max_new_tokens):  # or `generate` would stop after 20
        generation.max_length = 2 * vocabulary.longest
    prefix = vocabulary.source_prefix or ""
    if tokenizer.names_source and "target" in sides:
        start = "forced_bos_token_id" if tokenizer.opening_size > 1 else "decoder_start_token_id"
        setattr(generation, start, tokenizer.language_ids[sides["target"]])
    elif "target" in sides:
        prefix = f"{tokens[sides['target']]} {prefix}"
    for side, attribute in (("source", "src_lang"), ("target", "tgt_lang")) if tokenizer.names_source else ():
        fixed = getattr(original, "lang_code_to_id", None)  # some classes list their languages themselves
        if side in sides and (fixed is None or sides[side] in fixed):
            setattr(original, attribute, sides[side] if fixed else tokens[sides[side]])
        elif side == "source" and side in sides:
            say(f"In transformers, replace each source's first id by that of {tokens[sides[side]]}.")
    if prefix:
        say(f"In transformers, put {prefix!r} before each source.")
