import json

import pandas as pd
import pytest

from lit_seq import UserError
from lit_seq.readers.annotations import read_morphemes
from lit_seq.readers.table_columns import open_columns
from lit_seq.translation.text.glossary import read_terms

ROWS = [{"item": "1", "Sentence": "Yes, she did."}, {"item": "2", "Sentence": "No, he; never."}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "item\tSentence\n1\tYes, she did.\n2\tNo, he; never.\n"),
        ("a.csv", '\ufeffStimuli,\r\n,\r\nitem,Sentence\r\n1,"Yes, she did."\r\n\r\n2,"No, he; never."\r\n'),
        ("a.csv", 'item;Sentence\n1;Yes, she did.\nitem;Sentence\n2;"No, he; never."'),
        ("a.jsonl", "\n".join(map(json.dumps, ROWS))),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_rows(tmp_path, name, text):
    (file := tmp_path / name).write_text(text, newline="")
    table = open_columns(file, ["sentence"])
    assert table.chosen == ["Sentence"] and list(table.rows) == ROWS


@pytest.mark.parametrize(
    "text", ["sentence\nYes, she did.\nNo, he; never.", 'sentence\n"Yes, she did."\nNo, he; never.']
)
def test_a_table_of_one_column_keeps_its_commas(tmp_path, text):
    (file := tmp_path / "a.csv").write_text(text)
    assert [row["sentence"] for row in open_columns(file, ["sentence"]).rows] == [row["Sentence"] for row in ROWS]


def test_a_word_list_keeps_the_word_that_heads_it_and_a_data_frame_its_named_index(tmp_path):
    (file := tmp_path / "a.csv").write_text("word\ndog\nword\n")
    assert [row["word"] for row in open_columns(file, ["word"]).rows] == ["dog", "word"]
    assert list(open_columns(pd.DataFrame(ROWS).set_index("item"), ["sentence"]).rows) == ROWS


def test_no_cell_is_lost_in_silence(tmp_path):
    (file := tmp_path / "a.csv").write_text("id,id,text\n1,2,a\n3,4,b\n5,6,c, d\n")
    for column in ("text", 3):
        with pytest.raises(UserError, match="line 4: 4 cells in a table of 3"):
            open_columns(file, [column])
    file.write_text("1\ta\n" * 1500 + "2\tb\tlate\n")
    assert list(open_columns(file, [2]).rows)[-1] == {"1": "2", "2": "b", "3": "late"}
    file.write_text("x,x,text\n1,2,a\n")
    assert list(open_columns(file, ["text"]).rows) == [{"x": "1", "x.1": "2", "text": "a"}]
    with pytest.raises(UserError, match="no column 'sentence' among 'x', 'x', 'text'"):
        open_columns(file, ["sentence"])


def test_a_file_without_a_header_is_read_by_number_or_if_it_holds_just_the_columns(tmp_path):
    (file := tmp_path / "a.tsv").write_text("go\tV;PST\nbe\tV;PRS\n")
    for wanted in (["lemma", "tags"], [1, 2], [1, 3]):
        table = open_columns(file, wanted, bare=True)
        assert list(map(table.texts, table.rows)) == [["go", "V;PST"], ["be", "V;PRS"]]


def test_a_data_frames_missing_cell_is_empty():
    table = open_columns(pd.DataFrame({"text": ["nan", None], "n": [1, 2]}), ["text", "n"])
    assert list(map(table.texts, table.rows)) == [["nan", "1"], ["", "2"]]


@pytest.mark.parametrize(
    "text",
    [
        "unkind\tun kind\ncats\tcat s\ndog\tdog",
        "unkind un kind\n\ncats cat s\ndog dog",
        "My list\nWord;Morphemes\nunkind;un-kind\ncats;cat-s\n;\ndog;dog",
        '"unkind","un+kind"\n"cats","cat+s"\n"dog","dog"',
        "unkind\tun @@kind\ncats\tcat @@s\ndog\tdog",
        "unkind,un,kind\ncats,cat,s\ndog,dog,",
        "# Morfessor\n3 un + kind\n1 cat + s\n9 dog",
        "unkind\tun @@kind\t010\ncats\tcat @@s\t100\ndog\tdog\t000\n",
        "id,Segments,Word\n1,un-kind,unkind\n2,cat s,cats\n3,dog,dog\n",
    ],
)
def test_lists_of_morphemes(tmp_path, text):
    (file := tmp_path / "list").write_text(text)
    assert read_morphemes(file) == {"unkind": ["un", "kind"], "cats": ["cat", "s"], "dog": ["dog"]}


def test_a_glossarys_header_decides_its_direction(tmp_path):
    (file := tmp_path / "terms").write_text("My terms\nid\tde\ten\n1\tHund\tdog\n\t\t\n2\tKäse\tcheese\u00a0!\n")
    assert read_terms(file, None, "en", "de") == {"dog": "Hund", "cheese\u00a0!": "Käse"}
    file.write_text("Hund;dog;a note\nKäse;cheese;\n")
    assert read_terms(file) == read_terms(file, None, "de", "en") == {"Hund": "dog", "Käse": "cheese"}
