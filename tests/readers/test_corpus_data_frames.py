"""Data frames, lists of dicts and Hugging Face datasets as corpora."""

import pickle

import pandas as pd
import pytest

import lit_seq
from lit_seq.errors import UserError
from lit_seq.readers.corpus import Row, join_cells, open_joined, open_pairs, open_text

RECORDS = [
    {"weight": 0.5, "en": "a dog", "de": "ein\nHund"},
    {"weight": None, "en": None, "de": None},
    {"weight": 2.5, "en": "nan", "de": "Käse"},
]
ROWS = [Row(1, "ein Hund", ("a dog",), ("0.5",)), Row(2, "", ("",), ("",)), Row(3, "Käse", ("nan",), ("2.5",))]


class Dataset:
    """What is used of a Hugging Face dataset."""

    def __init__(self, records):
        self.records = records
        self.column_names = list(records[0])

    def __iter__(self):
        return iter(self.records)

    def __getitem__(self, column):
        return [record[column] for record in self.records]


def nested(records):
    return [{"weight": row["weight"], "translation": {"de": row["de"], "en": row["en"]}} for row in records]


TABLES = {
    "dicts": list,
    "frame": pd.DataFrame,
    "nullable": lambda records: pd.DataFrame(records).convert_dtypes(),
    "indexed": lambda records: pd.DataFrame(records, index=[7, 7, 0]),
    "dataset": Dataset,
    "translation": lambda records: Dataset(nested(records)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory_gives_its_rows_in_order(kind):
    [corpus] = open_pairs(TABLES[kind](RECORDS), "German", "en", fields=["weight"])
    assert list(corpus) == list(corpus) == ROWS
    assert corpus.digest() == open_pairs(RECORDS, "de", "en", fields=["weight"])[0].digest()
    assert corpus.column_reports()[0].columns.startswith("'de' → 'en'")
    with pytest.raises(UserError, match=r"cannot find both 'fr' and 'en' among .*'de'"):
        list(open_pairs(TABLES[kind](RECORDS), "fr", "en")[0])


def test_frames_may_be_several_unnamed_or_joined():
    frame = pd.DataFrame([("a", "b"), ("c", "d")])
    for sides in [(None, None), (1, 2)]:
        first, second = open_pairs([frame, frame[1:]], *sides)
        assert [row.source for row in [*first, *pickle.loads(pickle.dumps(second))]] == ["a", "c", "c"]
    [corpus] = open_joined(pd.DataFrame(RECORDS), ["de", "weight"], 2, "en", None)
    assert next(iter(corpus)).source == join_cells(["ein Hund", "0.5"])


def test_a_column_is_text():
    frame = pd.DataFrame(RECORDS)
    one_column = Dataset([{"en": record["en"]} for record in RECORDS])
    for text in (frame["en"], frame[["en"]], Dataset(RECORDS)["en"], one_column):
        assert list(open_text(text)[0]) == ["a dog", "", "nan"]
    with pytest.raises(UserError, match="Pass the one that holds the text"):
        open_text(frame)


@pytest.mark.parametrize("kind", ["dicts", "frame", "translation"])
def test_a_data_module_takes_them(kind):
    table = TABLES[kind](RECORDS)
    data = lit_seq.ParallelDataModule(table, table, source="de", target="en", tokenizer=lit_seq.Words())
    data.prepare_data()
    data.setup("fit")
    assert sum(len(batch.rows) for batch in data.train_dataloader()) == 2
