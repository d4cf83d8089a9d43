"""Real text through real models: the options together, the commands, exports, and what training teaches."""

import json
import re

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import lit_seq
from lit_seq.cli.main import run
from lit_seq.data.datamodule import Shard
from lit_seq.translation.text.spans import PLACEHOLDER_TOKENS
from tests import toys

LINES = ["ant <b>bee</b> %s cat 😀", "", "{x}", "dog eel fox"]


def test_every_search_option_keeps_the_spans_with_words_and_links_for_the_finished_text(copy_model):
    for options in ({"nbest": 3}, {"sample": True, "nbest": 2, "seed": 1}, {"mbr": 3}, {"max_length": 1}):
        found = lit_seq.Ensemble([copy_model] * 2).search(LINES, confidence=True, alignment=True, **options)
        assert [each["text"] for each in found[1:3]] == ["", "{x}"]
        for each in found[0].get("nbest", found[:1]):
            assert re.findall("</?b>", each["text"]) == ["<b>", "</b>"]
            assert each["text"].count("%s") == each["text"].count("😀") == 1
            assert [word["text"] for word in each["words"]] == each["text"].split()
            assert min(word["confidence"] for word in each["words"] if "%" not in word["text"]) < 1
            assert all(i < 5 and j < len(each["words"]) for i, j in each["alignment"]) and each["alignment"]
    assert copy_model.translate(LINES[:1], prefix="ANT", batch_size=1) == ["ANT <b>BEE</b> %s CAT 😀"]


def test_the_commands_translate_and_align_with_an_export(copy_model, tmp_path, capsys):
    model = str(lit_seq.export(copy_model, tmp_path / "export"))
    for name, text in {"in": "ant <b>bee</b> ID7 cat\n\n", "terms.tsv": "cat\tlion\n"}.items():
        (tmp_path / name).write_text(text)
    flags = [
        "--glossary",
        str(tmp_path / "terms.tsv"),
        "--protect-pattern",
        r"ID\d",
        "--format",
        "jsonl",
        "--alignment",
    ]
    run(["translate", model, "-i", str(tmp_path / "in"), *flags])
    first, blank = map(json.loads, capsys.readouterr().out.splitlines())
    assert first["text"] == "ANT <b>BEE</b> ID7 lion" and [1, 1] in first["alignment"] and blank["alignment"] == []

    (tmp_path / "in").write_text("ant bee cat\n\n")
    (tmp_path / "out").write_text("ANT BEE CAT\n\n")
    run(["align", model, "-i", str(tmp_path / "in"), "--target", str(tmp_path / "out")])
    assert capsys.readouterr().out == "0-0 1-1 2-2\n\n"
    assert copy_model.align(["ant bee cat"], ["ANT BEE CAT"]) == [[(0, 0), (1, 1), (2, 2)]]


def test_attention_weights_are_those_that_mix_the_source(copy_model):
    mixed = []
    cross = copy_model.network.decoder.blocks[0].cross
    with (
        cross.output.register_forward_pre_hook(lambda _, arguments: mixed.append(arguments[0])),
        cross.register_forward_pre_hook(lambda _, arguments: mixed.append(arguments[2][1][0])),
    ):
        source, target, weights = copy_model.attention("ant bee", "ANT BEE BEE")
    assert (source, target) == (["ant", "bee", "</s>"], ["ANT", "BEE", "BEE", "</s>"])
    torch.testing.assert_close((weights[0] @ mixed[0]).transpose(0, 1).flatten(1), mixed[1], atol=0.03, rtol=0.03)


def test_the_report_draws_an_alignment(tmp_path):
    toys.trainer(max_steps=2, callbacks=[lit_seq.RunFolder(tmp_path)]).fit(toys.translator(), toys.pair_data())
    links = json.loads((tmp_path / "samples.json").read_text())["samples"][0]["alignment"]
    assert lit_seq.report(tmp_path).count("●") == len(links) > 0


def prose(**settings):
    pairs = [(f"{line} hen.".capitalize(), f"{line} hen"[::-1].capitalize() + "!") for line in toys.lines(200)]
    return toys.pair_data(
        train=pairs, valid=pairs[:2], tokenizer=lit_seq.SentencePiece(330), batch_tokens=200, **settings
    )


def fitted(data, **settings):
    torch.manual_seed(0)
    model, trainer = toys.translator(dim=8), toys.trainer(limit_val_batches=0, **{"max_steps": 1} | settings)
    trainer.fit(model, data)
    return model


def epoch(data, number, layout=Shard()):  # noqa: B008
    length, lay_out = data.train_batches(layout)
    decode, batches = data.tokenizers[0].decode, list(map(lay_out(number), range(length)))
    assert all(max(batch.source.numel(), batch.targets.numel()) <= data.batch_tokens for batch in batches)
    return {
        row: (decode(source[source > 0].tolist()), decode(target[target > 0].tolist()))
        for batch in batches
        for row, source, target in zip(batch.rows, batch.source, batch.targets, strict=True)
    }


def test_training_varies_pairs_by_the_seed_and_the_epoch_alone_and_within_the_budget():
    model = fitted(data := prose(augment=0.5))
    model.connect(data)
    first, plain = epoch(data, 0), epoch(prose(), 0)
    assert first == epoch(data, 0) == epoch(data, 0, Shard(0, 2)) | epoch(data, 0, Shard(1, 2)) != epoch(data, 1)
    varied = [pair for row, pair in first.items() if pair != plain[row]]
    assert first.keys() == plain.keys() and 20 < len(varied) < 120
    marks = [[sorted(set(text) & set(PLACEHOLDER_TOKENS)) for text in pair] for pair in varied]
    terms = [(term, target) for source, target in varied for term in re.findall("\x0e (.*?)\x0f", source)]
    assert any(source for source, _ in marks) and all(source == target for source, target in marks)
    assert terms and all(term in target for term, target in terms)


@pytest.mark.parametrize("make", [toys.translator, lambda: lit_seq.SentenceEmbedder(lit_seq.Averaging(4))])
def test_without_augment_or_for_an_embedder_the_pairs_stay_as_they_are(make):
    model = make()
    data = prose(augment=0.0 if isinstance(model, lit_seq.Translator) else 0.5)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, data)
    model.connect(data)
    assert list(epoch(data, 1).items()) == list(epoch(prose(), 1).items())


def test_an_augmented_run_resumes_exactly(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    whole = fitted(prose(augment=0.5), max_steps=6, callbacks=[saver])
    resumed = toys.translator(dim=8)
    toys.trainer(max_steps=6, limit_val_batches=0).fit(resumed, prose(augment=0.5), ckpt_path=tmp_path / "step=3.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
