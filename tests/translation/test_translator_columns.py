"""Single words, several source columns, and factors."""

import csv
import random

import pandas as pd
import pytest
import torch

import lit_seq
from lit_seq import Characters, ParallelDataModule, UserError, Words
from lit_seq.batch import pad
from lit_seq.cli.main import run
from lit_seq.data.extra_columns import SourceColumns, require_same_columns
from lit_seq.layers.embeddings import add_factors
from tests import toys
from tests.runs import harness

ENDINGS = {"V;PST": "ed", "V;PRS;3": "s", "V;NFIN": ""}


def inflections(count, seed=0):
    rng = random.Random(seed)
    rows = (("".join(rng.choices("abc", k=rng.randint(2, 4))), rng.choice(list(ENDINGS))) for _ in range(count))
    return [(lemma, tags, lemma + ENDINGS[tags]) for lemma, tags in rows]


def write(file, rows, delimiter="\t"):
    file.write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return file


@pytest.fixture(scope="module")
def inflector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inflector")
    table = write(folder / "verbs.tsv", [("lemma", "tags", "form"), *inflections(600)])
    flags = "--config translation/characters --data.source [lemma,tags] --data.target form --trainer.devices 1"
    flags += " --model.network.dim 32 --model.network.feed_forward 64 --model.network.dropout 0 --data.batch_tokens 400"
    flags += " --trainer.max_steps 150 --trainer.val_check_interval 150 --trainer.precision 32-true"
    run(["fit", *flags.split(), f"--data.train={table}", f"--out={folder}/run"])
    return folder / "run"


def test_tags_are_symbols_and_the_model_inflects(inflector):
    model, rows = lit_seq.load(inflector), inflections(30, seed=5)
    assert "<tags PST>" in model.vocabulary.source.tokens and ";" not in model.vocabulary.source.tokens
    assert float(harness.rows(inflector)[-1]["val_exact"]) > 0.9
    found = model.translate([row[:2] for row in rows])
    assert sum(text == row[2] for text, row in zip(found, rows, strict=True)) >= 27
    frame = pd.DataFrame(rows, columns=["Lemma", "Tags", "form"])
    assert model.translate(frame) == model.translate([f"{lemma}\t{tags}" for lemma, tags, _ in rows]) == found
    with pytest.warns(match="'FUT' never occurred in tags"):
        assert model.translate([("ab", "V;PST;FUT"), ""]) == [*model.translate([("ab", "V | PST")]), ""]
    with pytest.raises(UserError, match="reads the columns lemma, tags"):
        model.translate(["ab"])
    with pytest.warns(match="outside the vocabulary"):
        model.translate([("abé", "V;PST")])
    with pytest.raises(UserError, match=r"reads the source columns lemma, tags, and the data has .* tags, lemma"):
        require_same_columns(SourceColumns(["tags", "lemma"], 0, None), model.vocabulary.source)


def test_translate_writes_a_table_back_and_so_does_an_export(inflector, tmp_path, capsys):
    rows = [("-1.50", tags, lemma, "mine") for lemma, tags, _ in inflections(5, seed=3)]
    table = write(tmp_path / "in.csv", [("n", "tags", "lemma", "output"), *rows], ",")
    expected = lit_seq.load(inflector).translate([(lemma, tags) for _, tags, lemma, _ in rows], beam=1)
    for model in (inflector, lit_seq.export(inflector, tmp_path / "export")):
        run(["translate", str(model), "-i", str(table), "--format", "csv", "--beam", "1"])
        header, *found = csv.reader(capsys.readouterr().out.splitlines())
        assert header == ["n", "tags", "lemma", "input_output", "output"]
        assert found == [[*row, text] for row, text in zip(rows, expected, strict=True)]
    (records := tmp_path / "in.jsonl").write_text('{"p": 3.2e-08, "lemma": "ab", "tags": "V;PST"}')
    run(["translate", str(inflector), "-i", str(records), "-o", str(tmp_path / "out.csv")])
    assert (tmp_path / "out.csv").read_text().startswith('p,lemma,tags,output\n3.2e-08,"ab","V;PST",')
    bare = write(tmp_path / "bare.tsv", [(lemma, tags) for _, tags, lemma, _ in rows])
    run(["translate", str(inflector), "-i", str(bare), "--beam", "1"])
    assert capsys.readouterr().out.splitlines() == expected
    run(["predict", "--ckpt_path", str(inflector), f"--data.predict={table}", "--model.test_beam=1"])
    assert capsys.readouterr().out.splitlines() == expected


def test_every_form_of_corpus_gives_the_same_columns(tmp_path):
    rows, names = inflections(30), ("lemma", "tags", "form")
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        write(tmp_path / f"verbs.{name}", zip(column))
    sigmorphon = write(tmp_path / "task.tsv", [(lemma, form, tags) for lemma, tags, form in rows])

    def ids(train, source=("lemma", "tags"), target="form"):
        data = ParallelDataModule(train, train, source=list(source), target=target, tokenizer=Characters())
        return [store.ids.tolist() for store in data.train_stores]

    expected = ids(rows)
    assert ids(tmp_path / "verbs") == ids([tmp_path / f"verbs.{name}" for name in names]) == expected
    assert ids(dict(zip(names, zip(*rows, strict=True), strict=True))) == ids(sigmorphon, (1, 3), 2) == expected
    with pytest.raises(UserError, match="no header that names de, pos"):
        ids(write(tmp_path / "bare.tsv", [(lemma, form, form) for lemma, _, form in rows]), ("de", "pos"), "en")


@pytest.mark.parametrize(
    ("cells", "given", "are_tags"),
    [
        (["Number=Sing|Person=3", "_"], None, True),
        (["VBD", "NNS"], None, True),
        (["walk", "run"], None, False),
        (["12", "34"], None, False),
        (["Who is it; and why?", "When?"], None, False),
        (["past", "plural"], ["b"], True),
        (["V;PST", "V;PRS"], [], False),
    ],
)
def test_which_columns_hold_tags(cells, given, are_tags):
    rows = [(word, cell, word) for word in toys.WORDS for cell in cells]
    data = ParallelDataModule(rows, rows, source=["a", "b"], target="c", tags=given, tokenizer=Characters())
    assert data.tokenizers[0].tags == ["b"] * are_tags


def test_a_model_refuses_data_with_other_columns(inflector):
    with pytest.raises(UserError, match=r"reads the source columns lemma, tags, and the data has one"):
        toys.trainer().test(lit_seq.load(inflector), ParallelDataModule(test=[("ab", "abs")]))


def test_where_bleu_cannot_move_the_default_monitor_says_so_and_another_picks(tmp_path):
    pairs = [(lemma, form) for lemma, _, form in inflections(40)]
    data = ParallelDataModule(pairs, [("ccccc", "ccccc")], tokenizer=Characters())
    with pytest.warns(match="BLEU counts runs of four words"):
        toys.trainer(max_epochs=1, callbacks=[folder := lit_seq.RunFolder(tmp_path)]).fit(toys.translator(), data)
    assert folder.monitor == "val_cer" and folder.best[0][1] == pytest.approx(
        float(harness.rows(tmp_path)[-1]["val_cer"])
    )


def test_a_factor_is_added_to_its_token_and_takes_no_place():
    ids, mask = pad([[8, 9, 2, 8, 3, 0], [4, 0]])
    x, real = add_factors(ids[:, :, None].float() + 0.25, ids >= 8, mask)
    assert x[real].flatten().tolist() == [19.75, 11.5, 0.25, 4.25, 0.25] and real.sum(1).tolist() == [3, 2]


def test_the_answer_can_be_in_the_factor_alone():
    def rows(count, seed):
        rng = random.Random(seed)
        labelled = ((line, rng.choices("xy", k=len(line.split()))) for line in toys.lines(count, seed, longest=3))
        return [(line, " ".join(labels), " ".join(labels).upper()) for line, labels in labelled]

    data = ParallelDataModule(
        rows(500, 0), rows(40, 1), source="a", factors="b", target="c", tokenizer=Words(), batch_tokens=400
    )
    (trainer := toys.trainer(max_steps=100, val_check_interval=100)).fit(
        model := toys.translator(dim=32, dropout=0.0), data
    )
    assert trainer.callback_metrics["val_exact"] > 0.95
    sources = [row[:2] for row in rows(8, 2)]
    found = model.search(sources)
    forced = model.score(sources, [each["text"] for each in found])
    torch.testing.assert_close(*(torch.tensor([each["log_prob"] for each in side]) for side in (found, forced)))
    with pytest.raises(UserError, match=r"a has 2 words, but b has 1 label\."):
        model.translate([("ant bee", "x")])
    with pytest.raises(UserError, match="line 2: a has 1 word, but b has 0"):
        ParallelDataModule([("a", "x", "X"), ("b", "", "Y")], source="a", factors="b", target="c").check("fit")
