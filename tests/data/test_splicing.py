import random

import numpy as np

import lit_seq
from lit_seq.data.splicing import align

SOUNDS = {"a": ("A",), "b": ("B",), "h": (), "o": ("O",), "x": ("K", "S")}


def pronounce(word):
    return tuple(sound for letter in word for sound in SOUNDS[letter])


def words(count):
    rng = random.Random(0)
    return ["a" + "".join(rng.choices(list(SOUNDS), k=rng.randint(2, 6))) for _ in range(count)]


def test_alignment_finds_silent_and_double_letters_and_skips_a_pair_that_has_none():
    *found, impossible = align([*((tuple(word), pronounce(word)) for word in words(200)), (("a",), ("A",) * 9)])
    assert {link for links in found for link in links} == set(SOUNDS.items()) and impossible == []


def test_spliced_pairs_are_new_right_and_repeatable():
    pairs = [(word, " ".join(pronounce(word))) for word in words(200)]
    tokenizers = {"tokenizer": lit_seq.Characters(), "target_tokenizer": lit_seq.Words()}
    data = lit_seq.ParallelDataModule(pairs, pairs[:2], splice=0.7, **tokenizers)
    (transform,) = data.transforms()

    def epoch(seed):
        dataset = transform(data.dataset("train"), np.random.default_rng(seed))
        return [
            tuple(side.decode(ids) for side, ids in zip(data.tokenizers, dataset[row], strict=True))
            for row in range(200)
        ]

    assert all(target == " ".join(pronounce(source)) for source, target in epoch(0))
    assert len(set(epoch(0)) - set(pairs)) > 50 and epoch(0) == epoch(0) != epoch(1)
