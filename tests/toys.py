"""Tiny corpora, models and Trainers."""

import random

from lightning import Trainer

import lit_seq

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]


def lines(count, seed=0, longest=6):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def pairs(count, seed=0):
    return [(line, line.upper()) for line in lines(count, seed)]


def tables(folder, *corpora):
    """Write each list of pairs as a TSV file, and return the paths."""
    paths = [folder / f"{number}.tsv" for number in range(len(corpora))]
    for path, rows in zip(paths, corpora, strict=True):
        path.write_text("".join(f"{source}\t{target}\n" for source, target in rows), "utf-8")
    return paths


def pair_data(count=60, **settings):
    usual = {"train": pairs(count), "valid": pairs(7, seed=1), "tokenizer": lit_seq.Words(), "batch_tokens": 60}
    return lit_seq.ParallelDataModule(**usual | settings)


def text_data(count=60, **settings):
    usual = {"train": lines(count), "valid": lines(7, seed=1), "batch_size": 3, "bptt": 8}
    return lit_seq.BPTTDataModule(**usual | settings)


def transformer(dim=16, **settings):
    usual = {"encoder_layers": 1, "decoder_layers": 1, "heads": 2, "feed_forward": 2 * dim}
    usual |= {"dropout": 0.1, "dropout_warmup": 0}
    return lit_seq.Transformer(dim, **usual | settings)


def translator(**network):
    return lit_seq.Translator(transformer(**network))


def language_model(dim=16, **network):
    return lit_seq.LanguageModel(lit_seq.LSTM(dim, **{"dropout": 0.1, "dropout_warmup": 0} | network))


def trainer(**settings):
    """A stock Trainer that writes and shows nothing."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    saves = {"enable_checkpointing": "callbacks" in settings}
    return Trainer(**quiet | saves | {"accelerator": "cpu", "devices": 1} | settings)
