"""`-o` replaces no input, keeps a file's mode, and holds the format that its name promises."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import os
import shutil
import signal
import sys
from decimal import Decimal
from pathlib import Path

import pandas
import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.outputs import open_output
from tests import toys
from tests.runs import harness

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training", "ignore:.*table")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, models, copy_model):
    folder = tmp_path_factory.mktemp("outputs")
    harness.fit(folder / "run", harness.toy_translation, max_steps=1)
    harness.fit(folder / "embedder", lambda: (lit_seq.SentenceEmbedder(), toys.pair_data()), max_steps=1)
    lit_seq.export(copy_model, folder / "export")
    shutil.copy(models.translator, folder / "model")
    shutil.copy(models.lm, folder / "lm")
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text("ant\nbee\n")
    (folder / "table.tsv").write_text("id\ttext\n1\tant\n")
    (folder / "settings").write_text("seed_everything: 1\n")
    return folder


@pytest.fixture(autouse=True)
def _among_models(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def assert_refused(line, cause):
    before = contents()
    with pytest.raises(UserError, match=cause):
        run(line.split())
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "translate run -i a.txt -o run/best.ckpt",
        "translate run/last.ckpt -i a.txt -o run/best.ckpt",
        "translate run -i table.tsv --column text -o run/metrics.csv",
        "translate model model -i a.txt -o model",
        "translate run -i a.txt -o run/config.yaml",
        "translate export -i a.txt -o export/model.bin",
        "translate export -i a.txt -o export/target.vocab",
        "translate model -i a.txt -o run/../a.txt",
        "translate model -i a.txt --prefixes b.txt -o b.txt",
        "translate model -i a.txt --glossary table.tsv -o table.tsv",
        "align model -i a.txt --target b.txt -o b.txt",
        "score model -i a.txt --target b.txt -o b.txt",
        "generate lm -o lm",
        "minimal-pairs lm -i table.tsv -o table.tsv",
        "embed embedder -i a.txt -o embedder/last.ckpt",
        "mine embedder a.txt b.txt -o b.txt",
        "compare a.txt -r b.txt -o b.txt",
        "info export -o export/README.md",
        "report run -o run/metrics.csv",
        "predict --ckpt_path run --data.predict a.txt -o a.txt",
        "predict --ckpt_path run --data.predict a.txt -o run/last.ckpt",
        "predict --ckpt_path run --data.predict a.txt --config settings -o settings",
    ],
)
def test_no_output_replaces_an_input_or_a_file_of_the_model(line):
    assert_refused(line, "also an input|one of the files of")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("original", ["a.txt", "export/model.bin"])
def test_a_link_hides_no_input(link, original):
    link(original, "link")
    assert_refused("translate export -i a.txt -o link", "also an input|one of the files of")


def test_the_standard_streams_hide_no_input(monkeypatch):
    with Path("a.txt").open() as source, Path("a.txt").open("a") as end:
        monkeypatch.setattr(sys, "stdin", source)
        assert_refused("translate export -o a.txt", "also an input")
        monkeypatch.setattr(sys, "stdout", end)
        assert_refused("translate export -i a.txt", "also an input")


@pytest.mark.parametrize("name", ["run/test.en", "export/test.en", os.devnull])
def test_a_file_of_ones_own_may_be_written_beside_a_model_again_and_again(name):
    for _ in range(2):
        run(["translate", "run" if name.startswith("run") else "export", "-i", "a.txt", "-o", name])
    assert len(Path(name).read_text().splitlines()) == (0 if name == os.devnull else 2)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_has_its_mode_all_along_and_its_links_stay(mode):
    Path("b.txt").chmod(mode)
    Path("link").symlink_to("b.txt")
    with open_output("link", "text", []) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == mode
        file.write(b"new")
    assert Path("b.txt").stat().st_mode & 0o777 == mode
    assert Path("b.txt").read_text() == "new" and Path("link").is_symlink()


def test_two_writers_of_one_file_each_write_it_whole():
    with open_output("out", "text", []) as first:
        first.write(b"first")
        with open_output("out", "text", []) as second:
            second.write(b"the second")
        assert Path("out").read_text() == "the second"
    assert Path("out").read_text() == "first"


@pytest.mark.parametrize("name", ["b.txt", "b.txt.gz"])
def test_a_stop_halfway_leaves_the_files_as_they_were(name):
    def write_half():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with open_output(name, "text", []) as file:
            file.write(b"half")
            signal.raise_signal(signal.SIGTERM)

    before = contents()
    assert harness.in_new_process(write_half).code == 143
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"translate export -i table.tsv --column text -o out.{end}"
            for end in ("xlsx", "PARQUET", "tsv.zst", "tsv.br", "json")
        ),
        "translate export -i table.tsv --column text --format tsv -o out.csv.gz",
        "translate export -i a.txt -o out.csv",
        "translate export -i a.txt -o out.tar",
        "score model -i a.txt --target b.txt -o out.csv",
        "compare a.txt -r b.txt -o out.tsv",
        "report run -o report.pdf",
        "info run -o card.html",
        "embed embedder -i a.txt -o out.txt",
        "embed embedder -i a.txt -o out.npy.gz",
        "average run/best.ckpt run/last.ckpt -o mean.safetensors",
        "predict --ckpt_path run --data.predict a.txt -o out.xlsx",
    ],
)
def test_a_name_that_promises_another_format_is_refused(line):
    assert_refused(line, "is named as|needs --column")


@pytest.mark.parametrize(
    ("line", "name", "form"),
    [
        ("translate export -i table.tsv --column text", "out.tsv.gz", "tsv"),
        ("translate export -i table.tsv --column text", "out.CSV.XZ", "csv"),
        ("translate export -i a.txt", "out.jsonl.bz2", "jsonl"),
        ("translate export -i a.txt --format jsonl", "out.en", "jsonl"),
        ("translate export -i a.txt", "out.br.gz", "text"),
        ("score lm -i a.txt", "out.csv", "csv"),
        ("compare a.txt -r b.txt", "out.ndjson", "jsonl"),
    ],
)
def test_a_name_chooses_the_format_and_the_compression(line, name, form, capsysbinary):
    run([*line.split(), "--format", form])
    run([*line.split(), "-o", name])
    unpack = {".gz": gzip.decompress, ".xz": lzma.decompress, ".bz2": bz2.decompress}.get(
        Path(name).suffix.lower(), bytes
    )
    assert unpack(Path(name).read_bytes()) == capsysbinary.readouterr().out != b""


def test_predictions_and_mined_pairs_follow_their_names_too():
    run(["predict", "--ckpt_path", "run", "--data.predict", "a.txt", "-o", "out.jsonl"])
    assert [list(json.loads(line)) for line in Path("out.jsonl").read_text().splitlines()] == [["text"]] * 2
    run(["mine", "embedder", "a.txt", "b.txt", "--threshold=0", "--neighbours", "1", "-o", "out.csv"])
    assert {len(row) for row in csv.reader(Path("out.csv").read_text().splitlines())} == {5}


def test_the_code_of_the_target_language_is_no_format():
    model = toys.translator()
    toys.trainer(max_steps=1).fit(model, toys.pair_data(source="es", target="tar"))
    lit_seq.export(model, "raramuri", "checkpoint")
    run(["translate", "raramuri", "-i", "a.txt", "-o", "test.tar"])
    assert len(Path("test.tar").read_text().splitlines()) == 2


@pytest.mark.parametrize("line", ["translate export", "score lm --per sentence"])
@pytest.mark.parametrize("separators", [",,", ";\t", "\t,"])
def test_a_table_comes_back_with_the_values_of_its_cells(line, separators):
    cells = ["-5,5", "two\nlines", "a\tb", "=A1+1", "+49 30", " padded ", 'say "hi"', "007", "'@x"]
    rows = [["-note", "text"], *([cell, "ant\nbee"] for cell in cells)]
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separators[0], quoting=csv.QUOTE_ALL).writerows(rows)
    name = "out.csv" if separators[1] == "," else "out.tsv"
    run([*line.split(), "-i", "in.csv", "--column", "text", "-o", name])
    found = csv.reader(io.StringIO(Path(name).read_text()), delimiter=separators[1])
    assert [row[:2] for row in found] == rows


@pytest.mark.parametrize(
    ("table", "note"), [("text,note\nant,  indented\n", "  indented"), ("text, note\nant, typed\n", "typed")]
)
def test_a_space_after_a_comma_is_kept_unless_the_whole_table_has_them(table, note):
    Path("in.csv").write_text(table)
    run(["translate", "export", "-i", "in.csv", "--column", "text", "-o", "out.csv"])
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["note"] == note


def test_dates_and_decimals_come_back_as_they_are_written():
    pandas.DataFrame({"day": [datetime.date(2024, 1, 2)], "price": [Decimal("1.50")], "text": ["ant"]}).to_parquet("in")
    run(["translate", "export", "-i", "in", "--column", "text", "-o", "out.csv"])
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[1] == ["2024-01-02", "1.50", "ant", "ANT"]


def test_the_cells_that_we_write_are_no_formulas():
    Path("in.csv").write_text("note,text\n=1,=ant\n")
    run(["score", "lm", "-i", "in.csv", "--column", "text", "-o", "out.csv"])
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["note"], row["text"], row["word"]) == ("=1", "=ant", "'=ant")
