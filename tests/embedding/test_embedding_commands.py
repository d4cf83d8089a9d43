import importlib
import tracemalloc

import numpy as np
import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests import languages, toys

SOURCES, TARGETS = languages.sentences("one", 90, seed=3)[:60], languages.sentences("two", 90, seed=3)[:29:-1]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    model, trainer = (
        lit_seq.SentenceEmbedder(lit_seq.Averaging(64), optimizer=lit_seq.AdamW(0.02)),
        toys.trainer(max_epochs=4),
    )
    trainer.fit(model, lit_seq.ParallelDataModule(languages.pairs(2000), tokenizer=lit_seq.Words()))
    trainer.save_checkpoint(file := tmp_path_factory.mktemp("embedder") / "model.ckpt")
    return str(file)


def write(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines))
    return str(file)


@pytest.mark.parametrize("lines", [[], ["", *SOURCES, "\u2028"] * 40])
def test_embed_writes_a_row_for_each_line(checkpoint, tmp_path, lines):
    run(["embed", checkpoint, "-i", write(tmp_path / "in", lines), "-o", str(tmp_path / "out.npy")])
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), lit_seq.load(checkpoint).embed(lines), atol=1e-6, strict=True
    )


def test_embed_refuses_standard_output(checkpoint, tmp_path):
    with pytest.raises(UserError, match="Give -o a file"):
        run(["embed", checkpoint, "-i", write(tmp_path / "in", SOURCES), "-o", "-"])


def test_mine_finds_the_translations_among_other_lines(checkpoint, tmp_path):
    sources, targets = ["", *SOURCES, *SOURCES], [line.replace(" ", "\t", 1) for line in TARGETS]
    run(
        [
            "mine",
            checkpoint,
            write(tmp_path / "a", sources),
            write(tmp_path / "b", targets),
            "-o",
            str(tmp_path / "out"),
        ]
    )
    rows = [row.split("\t") for row in (tmp_path / "out").read_text().splitlines()]
    found = [(int(source), int(target)) for _, source, target, _, _ in rows]
    true = {(meaning + 2, 90 - meaning) for meaning in range(30, 60)}
    assert {*found[:30]} == true and len(found) < 40
    assert [row[3:] for row in rows] == [[sources[int(row[1]) - 1], TARGETS[int(row[2]) - 1]] for row in rows]
    assert rows == sorted(rows, key=lambda row: -float(row[0]))


def test_mining_in_blocks_gives_the_margins_of_the_whole_matrix(checkpoint, monkeypatch):
    monkeypatch.setattr(importlib.import_module("lit_seq.embedding.mine"), "_BLOCK", 7)
    model = lit_seq.load(checkpoint)
    cosines = model.embed(SOURCES) @ model.embed(TARGETS).T
    margins = 2 * cosines / (np.sort(cosines, 1)[:, -5:].mean(1)[:, None] + np.sort(cosines, 0)[-5:].mean(0))
    scores, sources, targets, *_ = zip(*lit_seq.mine(model, SOURCES, TARGETS, threshold=0, neighbours=5), strict=True)
    assert len(set(sources)) == len(set(targets)) == len(scores) > 30
    np.testing.assert_allclose(scores, margins[np.array(sources) - 1, np.array(targets) - 1], rtol=1e-4)


def test_mining_needs_no_more_lines_than_neighbours(checkpoint):
    model = lit_seq.load(checkpoint)
    assert [pair[1:3] for pair in lit_seq.mine(model, SOURCES[-2:], TARGETS[30:31])] == [(2, 1)]
    assert lit_seq.mine(model, SOURCES, [" "]) == []


def test_blank_lines_cost_mine_no_memory(checkpoint, tmp_path, capsys):
    arguments = ["mine", checkpoint, str(tmp_path / "a"), write(tmp_path / "b", ['"=b']), "--threshold=0"]
    (tmp_path / "a").write_text(f"{'':40}\n" * 100_000 + '"=b\n')
    tracemalloc.start()
    run(arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert capsys.readouterr().out == '1.0000\t100001\t1\t"""=b"\t"""=b"\n'
    assert peak < 5e6  # a list of them takes 10 MB
    with pytest.raises(UserError, match="at most 256"):
        run([*arguments, "--neighbours=1000000"])
