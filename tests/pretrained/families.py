"""A tiny model of each family, with random weights and a tokenizer of that family's own class."""

import functools
import io
import json

import sentencepiece
import tokenizers
import torch
import transformers as hf

from tests import toys

TEXT = [*toys.lines(200), *map(str.upper, toys.lines(200)), "One more day. a 0 1 2 3 4 5 6 7 8 9 % s : say"]
TRANSLATORS = ("marian", "marian-multi", "m2m", "nllb", "nllb-legacy", "t5", "madlad")
LANGUAGE_MODELS = ("gpt2", "llama")
DIRECTIONS = {
    "marian-multi": {"to": "de"},
    "m2m": {"to": "de", "source_language": "yo"},
    "nllb": {"to": "de", "source_language": "yo"},
    "nllb-legacy": {"to": "deu_Latn", "source_language": "Yoruba"},
    "t5": {"source_prefix": "say: "},
    "madlad": {"to": "de"},
}
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
_BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_position_embeddings": 128}
_BART |= {"scale_embedding": True, "init_std": 0.3, "attention_dropout": 0.0}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}


def make(family, folder):
    """Save a model into `folder`."""
    folder.mkdir()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, tokenizer = globals()[f"_{family.partition('-')[0]}"](folder, "-" in family)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _spm(file, lines, size=60):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, hard_vocab_limit=False, minloglevel=2,
        character_coverage=1.0, num_threads=1,
    )  # fmt: skip
    file.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {processor.id_to_piece(index): processor.get_score(index) for index in range(3, len(processor))}


def _numbered(file, tokens):
    file.write_text(json.dumps({token: index for index, token in enumerate(dict.fromkeys(tokens))}))
    return str(file)


def _bpe(special, splitter, **settings):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(
        TEXT, tokenizers.trainers.BpeTrainer(special_tokens=special, show_progress=False, **settings)
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def _marian(folder, multilingual):
    source, target = _spm(folder / "source.spm", TEXT, 70), _spm(folder / "target.spm", TEXT, 50)
    marks = [">>deu<<", ">>ind<<"] * multilingual
    vocabulary = _numbered(folder / "vocab.json", ["</s>", "<unk>", *marks, *source, *target, "<pad>"])
    tokenizer = hf.MarianTokenizer(str(folder / "source.spm"), str(folder / "target.spm"), vocabulary)
    pad = tokenizer.pad_token_id
    config = hf.MarianConfig(vocab_size=pad + 1, pad_token_id=pad, decoder_start_token_id=pad, eos_token_id=0, **_BART)
    model = hf.MarianMTModel(config)
    model.final_logits_bias.normal_()
    model.generation_config.bad_words_ids = [[pad]]
    return model, tokenizer


def _m2m(folder, _):
    pieces = _spm(folder / "sentencepiece.bpe.model", TEXT, 70)
    vocabulary = _numbered(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *pieces])
    tokenizer = hf.M2M100Tokenizer(vocabulary, str(folder / "sentencepiece.bpe.model"))
    return hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=len(tokenizer) + 108, **_BART)), tokenizer


def _nllb(folder, legacy):
    vocabulary, merges = _bpe(["<s>", "<pad>", "</s>", "<unk>"], tokenizers.pre_tokenizers.Metaspace(), vocab_size=110)
    tokenizer = hf.NllbTokenizer(vocabulary, merges, legacy_behaviour=legacy)
    return hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=len(tokenizer) + 2, **_BART)), tokenizer


def _t5(folder, _):
    pieces = _spm(folder.parent / "t5.model", TEXT, 70)
    tokenizer = hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces.items()], extra_ids=0)
    config = hf.T5Config(vocab_size=len(tokenizer) + 5, decoder_start_token_id=0, **_T5)
    config.task_specific_params = {"saying": {"prefix": "say: "}}
    return hf.T5ForConditionalGeneration(config), tokenizer


def _madlad(folder, _):
    """A T5 whose start, end and padding all differ, and whose output vectors are its own."""
    pieces = _spm(folder.parent / "madlad.model", TEXT, 70)
    special = [(token, 0.0) for token in ("<s>", "<pad>", "<unk>", "</s>", "<2de>", "<2yo>")]
    tokenizer = hf.T5Tokenizer([*special, *pieces.items()], extra_ids=0)
    ids = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 3}
    model = hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=len(tokenizer), tie_word_embeddings=False, feed_forward_proj="gated-gelu", **ids, **_T5)
    )
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    return model, tokenizer


def _gpt2(folder, _):
    bytes_ = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary, merges = _bpe([], bytes_, vocab_size=290, initial_alphabet=bytes_.alphabet())
    tokenizer = hf.GPT2Tokenizer(vocabulary | {"<|endoftext|>": (end := len(vocabulary))}, merges)
    shape = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 48, "initializer_range": 0.3}
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=end + 1, bos_token_id=end, eos_token_id=end, **shape)), tokenizer


def _llama(folder, _):
    vocabulary, merges = _bpe(["<unk>", "<s>", "</s>"], tokenizers.pre_tokenizers.Metaspace(), vocab_size=110)
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    tokenizer = hf.LlamaTokenizer(vocabulary, merges, add_bos_token=True)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=len(tokenizer), num_key_value_heads=2, initializer_range=0.3, **shape)
    return hf.LlamaForCausalLM(config), tokenizer


def _like_llama(folder, name, **settings):
    tokenizer = _llama(folder, False)[1]
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = hf.AutoConfig.for_model(
        name, vocab_size=len(tokenizer), num_key_value_heads=2, initializer_range=0.3, **shape, **ids, **settings
    )
    return hf.AutoModelForCausalLM.from_config(config), tokenizer


def _gemma2(folder, _):
    return _like_llama(folder, "gemma2", head_dim=4, final_logit_softcapping=1.5, sliding_window=4)


def _granite(folder, _):
    return _like_llama(folder, "granite", logits_scaling=4.0)


def _cohere(folder, _):
    return _like_llama(folder, "cohere", logit_scale=0.25)


def _byt5(folder, _):
    tokenizer = hf.ByT5Tokenizer(extra_ids=0)
    config = hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **_T5)
    return hf.T5ForConditionalGeneration(config), tokenizer


@functools.cache
def opened(folder):
    """Return the model and the tokenizer as plain transformers opens them."""
    kind = (
        hf.AutoModelForSeq2SeqLM
        if hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
        else hf.AutoModelForCausalLM
    )
    return kind.from_pretrained(folder).eval(), hf.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def log_probs_of_pair(family, folder, source, target):
    """Score a pair as each family's documentation does, from Yoruba into German."""
    model, tokenizer = opened(folder)
    source = {"marian-multi": ">>deu<< ", "t5": "say: ", "madlad": "<2de> "}.get(family, "") + source
    forced = []
    if family.startswith(("m2m", "nllb")):
        tokenizer.src_lang, code = ("yo", "__de__") if family == "m2m" else ("yor_Latn", "deu_Latn")
        tokenizer.tgt_lang, forced = tokenizer.src_lang, [tokenizer.convert_tokens_to_ids(code)]
    ids = tokenizer(text_target=target, add_special_tokens=False)["input_ids"]
    labels = torch.tensor([[*forced, *ids, tokenizer.eos_token_id]])
    logits = model(**tokenizer(source, return_tensors="pt"), labels=labels).logits
    return logits.log_softmax(2).gather(2, labels[:, :, None]).flatten()[len(forced) :].tolist()


@torch.no_grad()
def log_probs_of_text(folder, text, ended=True):
    model, tokenizer = opened(folder)
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    ids = torch.tensor([tokenizer.bos_token_id, *ids, *[tokenizer.eos_token_id] * ended])
    return model(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None]).flatten().tolist()
