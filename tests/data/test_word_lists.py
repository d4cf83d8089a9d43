"""A dictionary beside a corpus."""

import copy
import itertools
import random

import numpy as np
import pytest

import lit_seq
from lit_seq.data.word_lists import align
from lit_seq.migrate import migrate_config
from lit_seq.translation.text.glossary import rare_terms
from tests import toys

SENTENCES = [(f"The {line} runs fast.", f"La {line[::-1]} kuras rapide.") for line in toys.lines(80)]
HEADWORDS = ["".join(letters).title() for letters in itertools.product("bdgkmz", "aeiou", "lnr", "aeiou", "xyz")]
ENTRIES = [*((word, word[::-1].upper()) for word in HEADWORDS), ("runs", "RUNS"), ("yak", "gruntbovo")]
SOUNDS = {"a": ("A",), "b": ("B",), "h": (), "o": ("O",), "x": ("K", "S")}


def trained(train, **settings):
    model, data = toys.translator(), lit_seq.ParallelDataModule(train, batch_tokens=200, **settings)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, data)
    return model, data


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_dictionary_changes_neither_the_subwords_nor_the_style_nor_the_validation_set(both_ways, tmp_path):
    alone, sentences = trained(SENTENCES, both_ways=both_ways)
    beside, data = trained(toys.tables(tmp_path, ENTRIES, SENTENCES), both_ways=both_ways)
    for name in ("fingerprint", "counts", "habits", "longest", "length_ratio"):
        assert getattr(beside.vocabulary, name) == getattr(alone.vocabulary, name)
    for language, facts in (alone.vocabulary.languages or {}).items():
        assert facts == beside.vocabulary.languages[language]
    assert data.examples("valid") == sentences.examples("valid")
    if both_ways:
        assert beside.translate(["gruntbovo"], to="source")[0].lower() == "yak"


def test_rare_words_are_looked_up_unless_the_users_glossary_has_them(tmp_path):
    model, _ = trained(toys.tables(tmp_path, SENTENCES, ENTRIES))
    assert "runs" not in model.vocabulary.terms[""]["source"]
    for translator in (model, lit_seq.load(lit_seq.export(model, tmp_path / "export"))):
        assert "gruntbovo" in translator.translate(["The yak runs."], 1)[0].lower()
    (text,) = model.translate(["The yak runs."], 1, glossary={"yak": "poefago"})
    assert "poefago" in text.lower() and "gruntbovo" not in text.lower()
    assert "gruntbovo" not in model.translate(["The yak runs."], 1, protect=False)[0].lower()
    assert "holds entries" in (tmp_path / "export/README.md").read_text()


def test_a_dictionary_serves_only_its_own_language_pair_and_stays_only_with_it(tmp_path):
    def looks_up(model, **direction):
        return "gruntbovo" in model.translate(["The yak runs."], 1, **direction)[0].lower()

    def tuned(source, target, **settings):
        model = copy.deepcopy(first)
        data = lit_seq.ParallelDataModule(files[0], source=source, target=target, **settings)
        toys.trainer(max_steps=1, limit_val_batches=0).fit(model, data)
        return model

    files = toys.tables(tmp_path, SENTENCES, ENTRIES)
    first, _ = trained(files, source="en", target="eo")
    assert looks_up(first) and looks_up(tuned("en", "eo"))
    assert not any(map(looks_up, [tuned("fr", "eo"), tuned("en", "es"), tuned("en", "eo", detect_word_lists=False)]))
    pairs = [{"source": "en", "target": "eo", "train": files}, {"source": "fr", "target": "eo", "train": files[0]}]
    several, _ = trained(None, pairs=[pair | {"columns": [1, 2]} for pair in pairs])
    assert looks_up(several, source_language="en")
    assert not looks_up(several, source_language="fr") and not looks_up(several)


def test_a_long_dictionary_takes_a_small_part_of_an_epoch_unless_weights_are_given(tmp_path):
    def share(**settings):
        data = lit_seq.ParallelDataModule(toys.tables(tmp_path, SENTENCES, ENTRIES), SENTENCES[:2], **settings)
        rows = [
            (row, int(mask.sum()))
            for batch in data.train_dataloader()
            for row, mask in zip(batch.rows, batch.mask, strict=True)
        ]
        return sum(tokens for row, tokens in rows if row >= len(SENTENCES)) / sum(tokens for _, tokens in rows)

    assert 0.05 < share() < 0.15 and share(weights=[1, 1]) > 0.8 and share(detect_word_lists=False) > 0.8


def test_only_an_entry_with_one_plain_translation_is_looked_up():
    entries = [("bank", "bordo"), ("bank", "banko"), ("house", "domo; hejmo"), ("go", "iri (v.)"), ("elk", "alko")]
    assert rare_terms(entries, [], {"elk": "cervo", "owl": "strigo"}) == {"elk": "alko", "owl": "strigo"}


def test_word_lists_alone_are_no_dictionary(tmp_path):
    assert not lit_seq.ParallelDataModule(
        toys.tables(tmp_path, ENTRIES[:50], ENTRIES[50:99])
    ).training_text.entries.any()


def test_a_run_of_a_release_keeps_its_held_out_part():
    data = {"class_path": "lit_seq.ParallelDataModule", "init_args": {"train": ["a.tsv", "b.tsv"], "valid": None}}
    assert migrate_config({"save_every": 60, "data": data})["data"]["init_args"]["detect_word_lists"] is False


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
