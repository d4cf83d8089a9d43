import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_seq import UserError
from lit_seq.documents.translation_job import MAX_LINE_LENGTH
from tests.documents.engines import job_of, translated


@given(st.lists(st.sampled_from(["a", " ", "\n", "\r", "\r\n", "\u2028", "\xa0", "b. ", "\t"])).map("".join))
def test_text_keeps_its_lines_and_spaces(text):
    assert translated("a.txt", text, str) == text
    assert translated("a.txt", text, str.upper) == text.upper()


@pytest.mark.parametrize("line", ["A dog runs. " * 500, "and so on " * 500])
def test_a_long_line_is_cut_and_joined_again(line):
    assert max(map(len, job_of("a.txt", line).lines)) <= MAX_LINE_LENGTH
    assert translated("a.txt", line) == line.upper()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_stays(encoding):
    assert translated("a.txt", "\ufeffbär\r\n".encode(encoding)) == "\ufeffBÄR\r\n".encode(encoding)


def test_another_encoding_must_be_named_and_never_garbles_utf_8():
    with pytest.raises(UserError, match=r"a\.txt, line 2: .*--encoding"):
        job_of("a.txt", "a\nbär".encode("cp1252"))
    assert translated("a.txt", "bär".encode("cp1252"), encoding="cp1252") == "BÄR".encode()
    with pytest.raises(UserError, match=r"a\.txt: it is UTF-8, which cp1252 would garble"):
        job_of("a.txt", "bär".encode(), encoding="cp1252")


def test_too_many_lines_are_refused_however_short_they_are():
    with pytest.raises(UserError, match="or 50 lines"):
        job_of("a.txt", b"a\n" * 51, max_bytes=10_000)


def test_json_keeps_its_keys_numbers_and_layout():
    text = '{ "a" : "one", "n":1.50,\n\t"b": ["two", null, {"c:": "\\"x\\": y"}], "a": "%s", "@a": {"about": "z"}}'
    assert translated("a.json", text) == text.replace("one", "ONE").replace("two", "TWO").replace('x\\": y', 'X\\": Y')


def test_of_a_described_message_only_the_message_is_translated():
    entry = {"message": "a", "description": "b", "placeholders": {"c": {"content": "d"}}}
    assert json.loads(translated("a.json", json.dumps({"e": entry}))) == {"e": entry | {"message": "A"}}
    nested = {"error": {"title": "a", "message": "b", "description": "c"}}
    assert job_of("a.json", json.dumps(nested)).lines == ["a", "b", "c"]


def test_a_wrapped_sentence_of_a_message_is_read_whole():
    text = json.dumps({"a": "Save the file\nand quit?\nYes\n"})
    assert job_of("a.json", text).lines == ["Save the file and quit?", "Yes"]
    assert json.loads(translated("a.json", text))["a"] == "SAVE THE FILE\nAND QUIT?\nYES\n"


def test_a_model_writes_only_a_string():
    assert json.loads(translated("a.json", '{"a": "b"}', lambda _: '", "c": "\\')) == {"a": '", "c": "\\'}


def test_damaged_json_is_refused_with_its_line():
    with pytest.raises(UserError, match=r"a\.json, line 3"):
        job_of("a.json", '{\n"a": "b"\n"c": "d"}')


def test_plural_forms_and_references_in_json_stay():
    assert job_of("a.json", '{"a": "one dog | two dogs"}').lines == ["one dog", "two dogs"]
    assert translated("a.json", '{"a": "one | two $t(a.dog)"}') == '{"a": "ONE | TWO $t(a.dog)"}'
