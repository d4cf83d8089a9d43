import io
import unicodedata
from pathlib import Path

import pandas
import pyarrow
import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from lit_seq import CharacterNGrams, Characters, SentencePiece, UserError, Words
from lit_seq.tokenization.tokenizers import EOS, UNK, as_lines, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from tests import toys

AWKWARD = "a <unk> </s> <pad> <s> ` : # null \u2581 x\u2028y x\x85y \ufeffz 7 Ü\r"
TEXT = (*toys.lines(50), AWKWARD)
any_line = st.text(st.characters(codec="utf-8", exclude_characters="\n") | st.sampled_from(" \t\r\u2581\u0301<>/as"))


def nfc(text):
    return unicodedata.normalize("NFC", text)


def fitted(tokenizer, lines=TEXT):
    tokenizer.fit(lines)
    return tokenizer


def round_trip(tokenizer, line):
    (ids,) = tokenizer.encode([line])
    assert EOS not in ids
    return tokenizer.decode(ids)


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def pieces(request):
    return fitted(SentencePiece(400, request.param))


@given(any_line)
@example("︰ m² ， क़ … ™ a\u200cb \u200b")
@example("  two  spaces ")
@example("\u2581a \u2581 b\u2581")
@example("\x00\u2585")
@example(AWKWARD)
def test_sentencepiece_loses_nothing_of_any_line(pieces, line):
    assert round_trip(pieces, line) == nfc(line)
    assert UNK not in pieces.encode([line])[0]


@given(any_line.filter(bool))
def test_characters_lose_nothing_that_they_were_fitted_on(line):
    assert round_trip(fitted(Characters(), [line]), line) == nfc(line)


@given(any_line)
def test_words_lose_only_the_spacing(line):
    words = nfc(line).encode().split()  # bytes split at ASCII spaces alone
    assert round_trip(fitted(Words(), [line, "a"]), line) == b" ".join(words).decode()


@pytest.mark.parametrize("kind", [Words, Characters, SentencePiece])
def test_accents_composed_or_not_and_lowered_case_give_the_same_ids(kind):
    tokenizer = fitted(kind(lowercase=True), ["E\u0301TE\u0301 ant"])
    first, *others = tokenizer.encode(["été", "e\u0301te\u0301", "ÉTÉ"])
    assert others == [first, first]
    assert tokenizer.decode(first) == "été"


def test_special_spellings_are_ordinary_words_except_for_the_unknown_one():
    tokenizer = fitted(Words(), ["a <unk> </s> <pad> b"])
    (ids,) = tokenizer.encode(["a <unk> </s> <pad> b new"])
    assert len(tokenizer) == 6
    assert ids == [2, UNK, 3, 4, 5, UNK]


def test_the_unknown_word_may_have_another_spelling():
    tokenizer = fitted(Words(unknown="UNK", lowercase=True), ["a UNK <unk>"])
    assert tokenizer.encode(["UNK new <unk>"]) == [[UNK, UNK, 3]]


def test_caps_keep_the_commonest_units():
    text = ["<unk> <unk> <unk> <unk> c b b a a a"]
    assert fitted(Words(size=4), text).tokens[2:] == ["a", "b"]
    assert fitted(Words(min_count=3), text).tokens[2:] == ["a"]
    assert round_trip(fitted(Characters(size=3), ["abb"]), "ab") == "\ufffdb"
    assert len(fitted(SentencePiece(285), toys.lines(50))) == 285


@pytest.mark.parametrize("kind", [Words, Characters, SentencePiece])
def test_marked_subwords_are_joined_again(kind):
    line = "un## believ## able # th##"
    assert round_trip(fitted(kind(marker="## "), [line]), line) == "unbelievable # th"


@pytest.mark.parametrize("kind", [Words, Characters, SentencePiece])
def test_saved_files_and_states_give_the_same_ids(tmp_path, kind):
    tokenizer, lines = fitted(kind()), [AWKWARD, "cat dog, unseen"]
    from_file = fitted(kind(file=tokenizer.save(tmp_path / "model.de")[0]), [])
    from_state = Vocabulary.from_json(Vocabulary([tokenizer], [], 1).to_json()).source
    for loaded in (from_file, from_state):
        assert loaded.tokens == tokenizer.tokens
        assert loaded.encode(lines) == tokenizer.encode(lines)


@given(st.sampled_from([Words, Characters]), st.lists(any_line))
def test_any_list_of_units_survives_saving(tmp_path_factory, kind, lines):
    tokenizer = fitted(kind(), ["a", *lines])
    (file,) = tokenizer.save(tmp_path_factory.getbasetemp() / "units")
    assert fitted(kind(file=file), []).tokens == tokenizer.tokens


def test_a_line_of_spaces_in_a_list_of_words_is_no_word(tmp_path):
    (tmp_path / "list").write_text("ant\n   \n")
    assert fitted(Words(file=tmp_path / "list"), []).tokens[2:] == ["ant"]


def test_a_list_is_loaded_whole_with_its_own_spellings_and_counts(tmp_path):
    (tmp_path / "list").write_bytes(b"[PAD]\r\n[UNK] 0\r\n[SEP]\r\nthe 120\r\n\r\n7\t-3.5\r\nthe 4\r\n")
    tokenizer = fitted(Words(size=3, file=tmp_path / "list", unknown="[UNK]", end="[SEP]", lowercase=True), [])
    assert tokenizer.tokens[2:] == ["[pad]", "the", "7"]


def test_a_users_model_keeps_its_pieces_whatever_its_special_ids(tmp_path):
    model = io.BytesIO()
    special = {"pad_id": 0, "bos_id": 1, "unk_id": 5, "eos_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(toys.lines(50)), model_writer=model, vocab_size=26, minloglevel=2, **special
    )
    (tmp_path / "their.model").write_bytes(model.getvalue())
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokenizer = fitted(SentencePiece(file=tmp_path / "their.model"), [])

    (ids,) = tokenizer.encode(["hen cat dog"])
    assert [tokenizer.tokens[index] for index in ids] == theirs.encode("hen cat dog", out_type=str)
    assert tokenizer.decode(ids) == "hen cat dog"
    assert len(tokenizer) == len(theirs) - 2
    assert tokenizer.has_unknown
    assert tokenizer.encode(["猫"])[0][-1] == UNK
    assert EOS not in tokenizer.encode(["</s> <pad> <s>"])[0]


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        (Words, None, "not found"),
        (SentencePiece, None, "not found"),
        (Words, "</s>\n<unk>\n", "vocabulary is empty"),
        (Words, "a\nA whole sentence.\n", "line 2: .* one token a line"),
        (Words, '{"a": 0, "b": 1}', "line 1: .* one token a line"),
        (SentencePiece, "", "not a SentencePiece model"),
        (SentencePiece, "<unk>\t0\n", "not a SentencePiece model"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, kind, content, cause):
    if content is not None:
        (tmp_path / "file").write_text(content)
    with pytest.raises(UserError, match=cause):
        fitted(kind(file=tmp_path / "file"))


def test_a_size_below_the_alphabet_names_the_size_needed():
    with pytest.raises(UserError, match="need 262"):
        fitted(SentencePiece(100), ["abc"])


def test_text_on_one_long_line_is_learned_from():
    assert "\u2581cat" in fitted(SentencePiece(400), [" ".join(toys.lines(1000))]).tokens


def test_ngrams_cross_words_and_are_padded_with_spaces():
    assert CharacterNGrams(lowercase=True).split("A  Cat") == [" a ", "a c", " ca", "cat", "at "]
    assert CharacterNGrams(2).split(" ") == []


def test_known_text_decodes_to_itself_and_the_rest_is_unknown():
    tokenizer = CharacterNGrams()
    tokenizer.fit(["the cat", "a hat"])
    known, unknown = tokenizer.encode(["the cat", "dog"])
    assert tokenizer.decode(known) == "the cat"
    assert unknown == [UNK] * 3


def test_no_character_is_left_that_python_takes_for_a_line_break():
    assert len(one_line("".join(map(chr, range(0x3000)))).splitlines()) == 1


@pytest.mark.parametrize("table", [dict, pandas.DataFrame, pyarrow.table])
def test_a_table_is_not_taken_for_its_column_names(table):
    with pytest.raises(UserError, match="column of text"):
        as_lines(table({"id": ["1"], "text": ["a cat"]}))


def test_a_column_is_lines_and_a_path_is_not():
    assert as_lines(pandas.Series(["a cat", "a dog"], index=["columns", "b"])) == ["a cat", "a dog"]
    with pytest.raises(UserError, match="list of strings"):
        as_lines(Path("lines.txt"))


def test_a_large_text_gets_twice_the_default_pieces(monkeypatch):
    monkeypatch.setattr("lit_seq.tokenization.sentence_piece._DEFAULT_SIZE", 300)
    monkeypatch.setattr("lit_seq.tokenization.sentence_piece._LARGE_TEXT", 5000)
    lines = [
        f"{number * 7919:x}"[-4:].translate(str.maketrans("0123456789", "ghijklmnop")) * 2 for number in range(1, 701)
    ]
    small, large = SentencePiece(), SentencePiece()
    small.fit(lines[:600])
    large.fit(lines)
    assert (len(small), len(large)) == (300, 600)
