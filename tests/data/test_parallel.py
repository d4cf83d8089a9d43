import collections

import numpy as np
import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.tokenization.tokenizers import EOS
from tests import toys


def spelled(data, epoch=0):
    """Each example of an epoch, as its source, the token that ends that, and its target."""
    tokenizer, loader = data.tokenizers[0], data.train_dataloader()
    for batch in map(loader.epoch(epoch), range(len(loader))):
        for source, mask, target, wanted in zip(
            batch.source, batch.source_mask, batch.targets, batch.mask, strict=True
        ):
            *ids, end = source[mask].tolist()
            yield tokenizer.decode(ids), tokenizer.tokens[end], tokenizer.decode(target[wanted][:-1].tolist())


def entry(target, count, change, **more):
    return {"source": "en", "target": target, "train": [(line, change(line)) for line in toys.lines(count)]} | more


def test_both_ways_holds_each_pair_once_in_each_direction_with_its_tag():
    data = toys.pair_data(both_ways=True, source="en", target="de")
    forwards = [(source, "<to de>", target) for source, target in toys.pairs(60)]
    backwards = [(target, "<to en>", source) for source, target in toys.pairs(60)]
    assert sorted(spelled(data)) == sorted(forwards + backwards)


def test_one_direction_has_no_tags():
    assert {end for _, end, _ in spelled(toys.pair_data())} == {"</s>"}


@pytest.mark.parametrize("tokenizer", [lit_seq.Words(), lit_seq.Characters(), lit_seq.SentencePiece(300)])
def test_no_text_encodes_to_a_tag(tokenizer):
    tagged = toys.pair_data(both_ways=True, source="en", target="de", tokenizer=tokenizer).tokenizers[0]
    assert max(tagged.encode([" ".join(tagged.tokens[-3:])])[0]) < len(tagged) - 3
    assert tagged.decode([*tagged.encode(["cat"])[0], len(tagged) - 1]) == "cat"


def test_no_held_out_sentence_is_trained_on_in_any_direction():
    back = {"source": "de", "target": "en", "train": [pair[::-1] for pair in toys.pairs(300)]}
    for settings in (
        {"train": toys.pairs(300), "both_ways": True},
        {"train": None, "pairs": [entry("de", 300, str.upper), back]},
    ):
        data = toys.pair_data(valid=None, **settings)
        held = {text for pair in data.examples("valid") for text in pair}
        assert len(held) > 20 and not held & {text for example in spelled(data) for text in example}
        assert set(data.subcorpus_numbers("valid")) == {0, 1}


def test_both_ways_holds_out_the_pairs_that_one_way_does():
    one, both = (toys.pair_data(300, valid=None, both_ways=both).examples("valid") for both in (False, True))
    assert both == one + [pair[::-1] for pair in one]


@pytest.mark.parametrize(("temperature", "share"), [(1, 1 / 17), (2, 1 / 5), (1e9, 1 / 2)])
def test_temperature_evens_out_the_directions(temperature, share):
    pairs = [entry("de", 320, str.upper, valid=toys.pairs(2, 1)), entry("fr", 20, str.title, valid=toys.pairs(2, 1))]
    data = toys.pair_data(train=None, valid=None, pairs=pairs, temperature=temperature)
    ends = collections.Counter(end for _, end, _ in spelled(data))
    assert ends["<to fr>"] == pytest.approx(340 * share, abs=6) and ends.total() == pytest.approx(340, abs=1)


def test_two_corpora_of_one_direction_are_balanced_as_one():
    sizes = [("de", 10), ("fr", 20), ("de", 10)]
    pairs = [entry(language, count, str.upper, valid=toys.pairs(2, 1)) for language, count in sizes]
    assert toys.pair_data(train=None, valid=None, pairs=pairs).dataset("train").repeats.tolist() == [1] * 40


def test_a_corpus_has_its_weight_in_both_directions(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / f"{name}.tsv").write_text(f"{name}\t{name.upper()}\n" * 4)
    data = toys.pair_data(train=[tmp_path / "cat.tsv", tmp_path / "dog.tsv"], both_ways=True, weights=[1, 3])
    assert collections.Counter(source for source, *_ in spelled(data)) == {"cat": 4, "CAT": 4, "dog": 12, "DOG": 12}


def test_columns_say_where_a_table_has_the_languages(tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toys.pairs(40)))
    pairs = [{"source": "de", "target": "en", "train": tmp_path / "a.tsv", "columns": [2, 1]}]
    assert all(source.isupper() for source, *_ in spelled(toys.pair_data(train=None, valid=None, pairs=pairs)))


def test_each_epoch_has_its_own_sample_of_the_monolingual_text_without_references():
    lines = [" ".join([first, second, "hen"]).upper() for first in toys.WORDS for second in toys.WORDS]
    valid, test = [("a", lines[0])], [("b", f" {lines[1]} ")]
    data = toys.pair_data(60, valid=valid, test=test, monolingual=[*lines, "", "CAT " * 300], monolingual_ratio=0.5)
    samples = [{target for _, end, target in spelled(data, epoch) if end == "<generated text>"} for epoch in range(12)]
    assert {len(sample) for sample in samples} == {30} and samples[0] != samples[1]
    assert set().union(*samples) == set(lines[2:]) and len(data.monolingual_text) == 62
    assert data.examples("valid") == [*valid, valid[0][::-1]]


def test_monolingual_lines_are_read_back_from_many_blocks(monkeypatch):
    monkeypatch.setattr("lit_seq.data.prepare._BLOCK_CHARACTERS", 50)
    lines = [f"{line} HEN HEN HEN HEN HEN HEN".upper() for line in toys.lines(40, seed=9)]
    data = toys.pair_data(monolingual=lines, threads=1)
    store, _ = data.monolingual_text.draw(40, np.random.default_rng(0))
    assert [data.tokenizers[0].decode(store.line(row)) for row in range(40)] == lines and store.counts[EOS] == 40


def test_a_mapping_is_named_sets_unless_it_names_the_sides():
    sources, targets = map(list, zip(*toys.pairs(5), strict=True))
    named = toys.pair_data(valid={"news": toys.pairs(2), "chat": toys.pairs(3)}, source="en", target="de")
    assert [each.name for each in named.subcorpora("valid")] == ["news", "chat"]
    assert named.subcorpus_numbers("valid").tolist() == [0, 0, 1, 1, 1]
    assert toys.pair_data(valid={"de": targets, "en": sources}, source="en", target="de").examples(
        "valid"
    ) == toys.pairs(5)
    with pytest.raises(UserError, match="cannot find both"):
        toys.pair_data(valid={"fr": targets, "en": sources}, source="en", target="de").examples("valid")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pairs": [entry("de", 3, str.upper)]}, "train or pairs"),
        ({"train": None, "pairs": []}, "list of entries"),
        ({"train": None, "pairs": [{"source": "en", "target": "de"}]}, "has no train"),
        ({"train": None, "pairs": [entry("de", 3, str.upper, dev="x")]}, "has 'dev'"),
        ({"train": None, "pairs": [entry(False, 3, str.upper)]}, "'no' in quotes"),
        ({"train": None, "pairs": [entry("de", 3, str.upper, valid="x"), entry("fr", 3, str.title)]}, "every entry"),
        ({"train": None, "pairs": [entry("de", 3, str.upper)], "monolingual": "x"}, "one language pair"),
        ({"both_ways": True, "target_tokenizer": lit_seq.Words()}, "target_tokenizer"),
        ({"temperature": 0}, "temperature"),
        ({"monolingual": ["CAT " * 300]}, "No line"),
        ({"valid": {"a b": toys.pairs(2)}}, "set's name"),
    ],
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        toys.pair_data(**settings).check("fit")
