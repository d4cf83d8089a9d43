import pytest

import lit_seq
from tests import toys


def test_the_penalty_rises_while_it_helps_and_stays_with_the_model_until_another_run(tmp_path, monkeypatch):
    def translate(self, lines, beam=5, length_penalty=1, **_):
        """Right at 1.4, and too short on either side."""
        return [line.upper()[: round(len(line) * (1 - abs(length_penalty - 1.4)))] for line in lines]

    model = lit_seq.Translator(toys.transformer(), add_ons=[lit_seq.SearchTuning(no_repeat=1)])
    with monkeypatch.context() as patch:
        patch.setattr(lit_seq.Translator, "translate", translate)
        (trainer := toys.trainer(max_steps=2, val_check_interval=2)).fit(model, toys.pair_data(both_ways=True))
    assert model.vocabulary.search_defaults == {"no_repeat": 1, "length_penalty": 1.4}

    trainer.save_checkpoint(tmp_path / "model.ckpt")
    for each in map(lit_seq.load, (tmp_path / "model.ckpt", lit_seq.export(model, tmp_path / "export"))):
        lines = ["ant ant ant bee bee"]
        assert each.search(lines) == each.search(lines, no_repeat=1, length_penalty=1.4)
        assert each.search(lines) != each.search(lines, no_repeat=None, length_penalty=1)

    del model.add_ons[0]
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, toys.pair_data(both_ways=True))
    assert model.vocabulary.search_defaults is None


def test_mbr_is_the_default_of_a_weak_model_and_gives_way_to_any_other_search(tmp_path, monkeypatch):
    def trained(below):
        monkeypatch.setattr("lit_seq.translation.evaluation._MBR_BELOW_BLEU", below)
        monkeypatch.setattr("lit_seq.translation.evaluation._WEAK_BLEU", below)
        model = lit_seq.Translator(toys.transformer(), add_ons=[lit_seq.SearchTuning(mbr=8)])
        toys.trainer(max_steps=1).fit(model, toys.pair_data())
        return model

    assert trained(0).vocabulary.search_defaults["mbr"] is None
    model, lines = trained(101), toys.lines(6)
    by_beam = model.translate(lines, mbr=0)
    assert model.translate(lines) == model.translate(lines, mbr=8, top_k=20) != by_beam
    assert model.translate(lines, 1) == model.translate(lines, 1, mbr=0)
    assert model.translate(lines, sample=True, seed=1) == model.translate(lines, sample=True, seed=1, top_k=None)
    assert model.translate(lines, engine="ctranslate2") == model.translate(lines, engine="ctranslate2", mbr=0)
    with pytest.warns(UserWarning, match="uses beam search"):
        export = lit_seq.load(lit_seq.export(model, tmp_path / "export"))
    assert export.translate(lines) == export.translate(lines, mbr=0)


@pytest.mark.parametrize(("right_with", "default"), [(8, 8), (0, None)])
def test_a_middling_model_gets_mbr_only_if_that_scores_better(right_with, default, monkeypatch):
    def translate(self, lines, beam=5, mbr=0, **_):
        return [line.upper() if mbr == right_with else line.upper()[:-2] for line in lines]

    monkeypatch.setattr("lit_seq.translation.evaluation._MBR_BELOW_BLEU", 0)
    monkeypatch.setattr("lit_seq.translation.evaluation._WEAK_BLEU", 101)
    monkeypatch.setattr(lit_seq.Translator, "translate", translate)
    model = lit_seq.Translator(toys.transformer(), add_ons=[lit_seq.SearchTuning(mbr=8)])
    toys.trainer(max_steps=1).fit(model, toys.pair_data())
    assert model.vocabulary.search_defaults["mbr"] == default


def test_a_weak_model_gets_the_best_penalty_even_if_the_next_one_gains_nothing(monkeypatch):
    def translate(self, lines, beam=5, length_penalty=1, **_):
        return [line.upper() if length_penalty == 2 else line.upper()[:2] for line in lines]

    monkeypatch.setattr(lit_seq.Translator, "translate", translate)
    model = lit_seq.Translator(toys.transformer(), add_ons=[lit_seq.SearchTuning()])
    toys.trainer(max_steps=1).fit(model, toys.pair_data())
    assert model.vocabulary.search_defaults["length_penalty"] == 2
