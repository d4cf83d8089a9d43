import pytest

import lit_seq
from lit_seq.scoring.confidence import HighlightedLine
from lit_seq.tokenization.word_boundaries import group_into_words

TEXT = "the cat sat on the mat"


@pytest.mark.parametrize("tokenizer", [lit_seq.SentencePiece(280), lit_seq.Characters(), lit_seq.Words()])
def test_each_token_belongs_to_the_word_that_it_spells(tokenizer):
    line = " ".join([TEXT, "émigré 😀 ñ"] * 30)
    tokenizer.fit([TEXT] if isinstance(tokenizer, lit_seq.SentencePiece) else [line])
    (ids,) = tokenizer.encode([line])
    groups = group_into_words(tokenizer, ids)
    assert [word for word, _ in groups] == line.split()
    assert [place for _, places in groups for place in places] == list(range(len(ids)))
    assert all(tokenizer.decode([ids[place] for place in places]).strip() == word for word, places in groups)


def test_marked_subwords_make_one_word_and_chinese_characters_a_word_each():
    tokenizer = lit_seq.Words(marker="@@")
    tokenizer.fit([line := "un@@ do@@ ne 你好 x"])
    groups = group_into_words(tokenizer, tokenizer.encode([line])[0])
    assert [(word, list(places)) for word, places in groups] == [
        ("undone", [0, 1, 2]),
        ("你", [3]),
        ("好", [3]),
        ("x", [4]),
    ]


def test_shading_marks_only_doubtful_words_and_escapes_all():
    words = [
        {"text": text, "confidence": sure} for text, sure in zip(["<b>", "a", "<i>"], (0.1, 0.9, 0.9), strict=True)
    ]
    line = HighlightedLine.of({"text": "<b> a  <i>", "confidence": 0.5, "words": words})
    assert line._repr_html_().endswith(">&lt;b&gt;</mark> a  &lt;i&gt;")
    assert line.for_terminal() == "\x1b[4;33m<b>\x1b[0m a  <i>"
