import pytest
import torch
from lightning import Callback

import lit_seq
from lit_seq import UserError
from tests import toys
from tests.runs import harness

MONOLINGUAL = [line.upper() for line in toys.lines(200, seed=5)]


class Seen(lit_seq.AddOn):
    def __init__(self):
        super().__init__()
        self.pairs = []

    def weights(self, step):
        batch, tokenizer = step.batch, step.task.vocabulary.source
        for place in step.task.data.back_translated_positions(batch):
            *ids, end = batch.source[place][batch.source_mask[place]].tolist()
            target = batch.targets[place][batch.mask[place]][:-1].tolist()
            self.pairs.append((tokenizer.decode(ids), tokenizer.tokens[end], tokenizer.decode(target)))


def test_generated_sources_are_tagged_and_improve_with_the_model():
    model = lit_seq.Translator(toys.transformer(32, dropout=0.0), add_ons=[seen := Seen()], head_start=False)
    data = toys.pair_data(300, monolingual=MONOLINGUAL, monolingual_ratio=0.2, batch_tokens=400)
    toys.trainer(max_steps=200, limit_val_batches=0).fit(model, data)
    right = [source.upper() == target != source for source, _, target in seen.pairs]
    assert sum(right[:20]) < 5 and sum(right[-50:]) > 25
    assert {tag for _, tag, _ in seen.pairs} == {"<generated text>"}
    assert {target for *_, target in seen.pairs} <= set(MONOLINGUAL)


def make(pacing=None):
    network, data = toys.transformer(), toys.pair_data(20, monolingual=MONOLINGUAL, valid=toys.pairs(2, seed=1))
    return lit_seq.SelfPacedTranslator(network, pacing=pacing()) if pacing else lit_seq.Translator(network), data


@pytest.mark.parametrize(
    ("ranks", "pacing"), [(2, None), (1, lit_seq.BackTranslationConfidence), (1, lit_seq.SelectivePacing)]
)
def test_a_stopped_run_equals_an_unbroken_one(ranks, pacing, tmp_path):
    settings = {"max_steps": 12 // ranks, "val_check_interval": 12 // ranks, "log_every_n_steps": 1}

    def runs():
        harness.fit(tmp_path / "whole", lambda: make(pacing), **settings)
        harness.stop_at(3, tmp_path / "broken", lambda: make(pacing), **settings)
        harness.fit(tmp_path / "broken", lambda: make(pacing), **settings)

    assert harness.on_ranks(ranks, runs) == [None] * ranks
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert int(harness.rows(tmp_path / "broken")[-1]["epoch"]) > 0


def test_ranks_share_the_monolingual_lines():
    class Rows(Callback):
        seen = ()

        def on_train_batch_start(self, trainer, task, batch, _):
            self.seen += tuple(batch.rows[place] for place in task.data.back_translated_positions(batch))

    def rows():
        harness.trainer(max_epochs=1, limit_val_batches=0, callbacks=[rows := Rows()], enable_checkpointing=False).fit(
            *make()
        )
        return rows.seen

    first, second = harness.on_ranks(2, rows)
    assert first and second and len(set(first + second)) == len(first + second) == 60 and min(first + second) >= 20


def test_a_resumed_run_must_keep_its_monolingual_text(tmp_path):
    harness.fit(tmp_path, make, max_steps=1)
    other = toys.pair_data(20, monolingual=MONOLINGUAL[1:], valid=toys.pairs(2, seed=1))
    with pytest.raises(UserError, match=r"data\.monolingual"):
        harness.fit(tmp_path, lambda: (make()[0], other), max_steps=2)


def test_confidence_is_one_less_variance_over_mean_to_a_power():
    probs = torch.tensor([[[0.2, 0.5, 0.9]], [[0.6, 0.5, 0.1]]])
    found = lit_seq.BackTranslationConfidence(exponent=2).confidences(probs, torch.tensor([[True, True, False]]))
    assert found.item() == pytest.approx(((1 - 0.04 / 0.4) ** 2 + 1) / 2)


def test_confidence_weighs_generated_pairs_alone_and_keeps_their_mean():
    class Checked(lit_seq.BackTranslationConfidence):
        def weights(self, step):
            if (weights := super().weights(step)) is not None:
                places = step.task.data.back_translated_positions(step.batch)
                given = [place for place in range(len(weights)) if place not in places]
                assert weights[places].mean() == pytest.approx(1) and (weights[given] == 1).all()
                spreads.append(float(weights.max() - weights.min()))
            return weights

    spreads = []
    toys.trainer(max_steps=8, limit_val_batches=0).fit(*make(Checked))
    assert max(spreads) > 0


def test_what_cannot_use_monolingual_text_says_so():
    with pytest.raises(UserError, match="Only a Translator"):
        toys.trainer(max_steps=1).fit(lit_seq.SentenceEmbedder(), make()[1])
    with pytest.raises(UserError, match=r"Give --data\.monolingual"):
        toys.trainer(max_steps=1).fit(make(lit_seq.BackTranslationConfidence)[0], toys.pair_data())


def test_a_curriculum_ranks_the_monolingual_lines_too():
    data = toys.pair_data(20, monolingual=MONOLINGUAL, curriculum=lit_seq.Competence(steps=4))
    model = lit_seq.Translator(toys.transformer(), add_ons=[seen := Seen()])
    toys.trainer(max_steps=4, limit_val_batches=0).fit(model, data)
    assert seen.pairs


def test_a_model_that_was_trained_with_confidence_is_fine_tuned_on_pairs_alone():
    model, data = make(lit_seq.BackTranslationConfidence)
    for each in (data, toys.pair_data()):
        toys.trainer(max_steps=1, limit_val_batches=0).fit(model, each)
    assert model.fine_tuning_lr
