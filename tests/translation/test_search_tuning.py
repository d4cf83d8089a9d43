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
