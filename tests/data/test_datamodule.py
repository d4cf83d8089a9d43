"""`batch.rows`, `fields` and `AddOn.sampling_weights`, and training from other loaders."""

import collections
import pickle

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader

import lit_seq
from lit_seq import UserError
from tests import toys
from tests.runs import harness

PAIRS = [(f"s{row} {line}", f"t{row} some words") for row, line in enumerate(toys.lines(120))]


def trained_batches(model, data, **settings):
    """The batches of each epoch."""
    torch.manual_seed(0)
    seen = collections.defaultdict(list)
    note = LambdaCallback(on_train_batch_start=lambda trainer, _, batch, i: seen[trainer.current_epoch].append(batch))
    usual = {"max_epochs": 1, "limit_val_batches": 0, "enable_checkpointing": False}
    toys.trainer(callbacks=[note], **usual | settings).fit(model, data)
    return list(seen.values())


def counts(batches):
    return collections.Counter(row for batch in batches for row in batch.rows)


def first_words(batch, data):
    return [data.tokenizers[0].tokens[index] for index in batch.source[:, 0]]


def write_table(file, rows, header="de\ten\tweight\tdomain"):
    file.write_text("".join(f"{line}\n" for line in [header, *("\t".join(map(str, row)) for row in rows)]))
    return file


class Fixed(lit_seq.AddOn):
    def __init__(self, of_rows):
        super().__init__()
        self.of_rows = of_rows

    def sampling_weights(self, task):
        return self.of_rows


def with_weights(*weights):
    return lit_seq.Translator(toys.transformer(8), add_ons=list(map(Fixed, weights)))


@pytest.mark.parametrize("both_ways", [False, True])
def test_rows_and_fields_are_the_files_whatever_is_dropped_held_out_or_reversed(both_ways, tmp_path):
    rows = [(*pair, row / 2, f"d{row % 3}") for row, pair in enumerate(PAIRS)]
    rows[3], rows[7] = ("", "t3", "", ""), ("s7 " * 300, "t7", 3.5, "d1")
    files = [write_table(tmp_path / "a.tsv", rows[:50]), write_table(tmp_path / "b.tsv", rows[50:])]
    settings = {"source": "de", "target": "en", "fields": ["weight", "domain"], "both_ways": both_ways}
    data = toys.pair_data(train=files, valid=None, **settings)
    batches = list(data.train_dataloader())
    assert 100 < len(counts(batches)) < 118 and set(counts(batches).values()) == {1 + both_ways}
    for batch in batches:
        assert [int(word[1:]) for word in first_words(batch, data)] == batch.rows
        assert batch.fields["weight"].tolist() == [row / 2 for row in batch.rows]
        assert batch.fields["domain"] == [f"d{row % 3}" for row in batch.rows]
    for batch in data.val_dataloader():
        assert (2 * batch.fields["weight"]).tolist() == [int(example.text.split()[0][1:]) for example in batch.examples]


def test_monolingual_lines_are_counted_after_the_pairs():
    lines = ["", *(f"t{row} t0" for row in range(1, 9))]
    data = toys.pair_data(train=PAIRS, monolingual=lines)
    words = {row: word for batch in data.train_dataloader() for row, word in zip(batch.rows, first_words(batch, data))}  # noqa: B905
    assert {row: word for row, word in words.items() if row >= 120} == {120 + row: f"t{row}" for row in range(1, 9)}
    assert data.row_count == 129


def test_validation_has_the_fields_that_its_file_has_and_whole_numbers_stay_whole(tmp_path):
    train = write_table(tmp_path / "train.tsv", [(*pair, 0.5, 2) for pair in PAIRS])
    valid = write_table(tmp_path / "valid.tsv", [(*PAIRS[0], 1)], "de\ten\tdomain")
    data = toys.pair_data(train=train, valid=valid, source="de", target="en", fields=["weight", "domain"])
    (batch,) = data.val_dataloader()
    assert list(batch.fields) == ["domain"] and batch.fields["domain"].dtype == torch.int64
    assert batch.examples[0].references == (PAIRS[0][1],)


@pytest.mark.parametrize(("field", "cause"), [("weight", "line 3: weight is empty"), ("wieght", "weight")])
def test_a_missing_field_is_named(field, cause, tmp_path):
    train = write_table(tmp_path / "a.tsv", [(*PAIRS[0], 1, "a"), (*PAIRS[1], "", "b")])
    with pytest.raises(UserError, match=cause):
        toys.pair_data(train=train, valid=train, source="de", target="en", fields=[field]).check("fit")


def test_sampling_weights_multiply_and_an_epoch_keeps_its_steps():
    (plain,) = trained_batches(with_weights(), toys.pair_data(train=PAIRS))
    model = with_weights([0] * 60 + [1] * 60, [1.0] * 90 + [3.0] * 30)
    (weighted,) = trained_batches(model, toys.pair_data(train=PAIRS))
    drawn = counts(weighted)
    assert len(weighted) == len(plain) and min(drawn) >= 60
    assert sum(drawn[row] for row in range(90, 120)) / sum(drawn[row] for row in range(60, 90)) == pytest.approx(3, 0.2)
    assert max(max(batch.source.numel(), batch.targets.numel()) for batch in weighted) <= 60


def test_equal_weights_change_nothing():
    plain, equal = (trained_batches(with_weights(*given), toys.pair_data())[0] for given in ([], [[2] * 60]))
    assert [batch.rows for batch in plain] == [batch.rows for batch in equal]


@pytest.mark.parametrize("settings", [{}, {"batching": lit_seq.Buckets()}, {"batch_size": 4}])
def test_a_curriculum_by_joining_epochs_trains_on_every_chosen_pair_in_full_epochs(settings):
    class Quarters(lit_seq.AddOn):
        def joining_epochs(self, task):
            return task.data.selection.rows // 30

    by_length = sorted(PAIRS, key=lambda pair: len(pair[0].split()))
    data = toys.pair_data(train=by_length, augment=0, **settings)
    epochs = trained_batches(lit_seq.Translator(toys.transformer(8), add_ons=[Quarters()]), data, max_epochs=4)
    assert [sorted(counts(batches)) for batches in epochs] == [list(range(size)) for size in (30, 60, 90, 120)]
    assert {len(batches) for batches in epochs} == {len(data.train_dataloader())}


@pytest.mark.parametrize(
    ("weights", "cause"), [([1] * 59, "each of the 60"), ([-1] * 60, "0 or more"), ([0] * 60, "nothing to train on")]
)
def test_bad_sampling_weights_are_refused(weights, cause):
    with pytest.raises(UserError, match=cause):
        trained_batches(with_weights(weights), toys.pair_data())


class ByTheModel(lit_seq.AddOn):
    sampling_interval = 2

    def sampling_weights(self, task):
        return torch.rand(60) < task.head.bias.abs().sum().frac() / 2 + 0.25


def test_weights_that_follow_the_model_within_an_epoch_resume_exactly(tmp_path):
    def make():
        return lit_seq.Translator(toys.transformer(8), add_ons=[ByTheModel()]), toys.pair_data()

    settings = {"max_steps": 8, "limit_val_batches": 0}
    whole = harness.fit(tmp_path / "whole", make, **settings)
    for step in (3, 4):
        harness.stop_at(step, tmp_path / "broken", make, **settings)
    harness.assert_same_weights(whole, harness.fit(tmp_path / "broken", make, **settings))


def test_weights_are_renewed_at_their_interval():
    class Turns(lit_seq.AddOn):
        sampling_interval = 2

        def sampling_weights(self, task):
            return np.arange(120) % 7 == task.global_step % 7

    (batches,) = trained_batches(
        lit_seq.Translator(toys.transformer(8), add_ons=[Turns()]), toys.pair_data(train=PAIRS)
    )
    assert [{row % 7 for row in batch.rows} for batch in batches] == [{n // 2 * 2 % 7} for n in range(len(batches))]


def test_new_weights_within_an_epoch_draw_the_rows_that_it_has_not_yet_had():
    class OneFewer(lit_seq.AddOn):
        sampling_interval = 3

        def sampling_weights(self, task):
            return np.arange(600) != task.global_step

    model = lit_seq.Translator(toys.transformer(8), add_ons=[OneFewer()])
    (batches,) = trained_batches(model, toys.pair_data(600, batch_tokens=200))
    assert len(batches) > 12 and len({row for batch in batches for row in batch.rows}) > 0.85 * 600  # by chance, 63%


def test_augment_is_refused_for_several_source_columns():
    assert lit_seq.ParallelDataModule("a.tsv", source=["domain", "de"], target="en").augment == 0
    with pytest.raises(UserError, match=r"augment is 0\.15"):
        lit_seq.ParallelDataModule("a.tsv", source=["domain", "de"], target="en", augment=0.15)


def test_a_datamodule_forgets_the_model_after_a_run_but_for_its_tokenizers():
    trained_batches(model := toys.translator(dim=8), data := toys.pair_data(), max_steps=1)
    data.trainer = None
    assert pickle.loads(pickle.dumps(data)).given.fingerprint == model.vocabulary.fingerprint


@pytest.mark.parametrize("make", [toys.translator, toys.language_model])
def test_a_task_trains_from_a_torch_dataloader_given_a_vocabulary(make):
    data = toys.pair_data(batch_tokens=200)
    loader = DataLoader(list(data.train_dataloader()), batch_size=None, shuffle=True)
    with pytest.raises(UserError, match=r"set `model\.vocabulary`"):
        toys.trainer(max_epochs=1).fit(make(), loader)
    losses = []
    for epochs in (1, 15):
        (model := make()).vocabulary = data.vocabulary
        (trainer := toys.trainer(max_epochs=epochs, check_val_every_n_epoch=epochs)).fit(model, loader, loader)
        losses.append(trainer.callback_metrics["val_loss"])
    assert losses[1] < 0.9 * losses[0]


def test_a_trained_model_refuses_other_tokenizers():
    (model := toys.translator()).vocabulary = toys.pair_data().vocabulary
    assert model.describe()["init_args"]["head_start"] is False
    with pytest.raises(UserError, match="extend_vocabulary"):
        model.vocabulary = toys.pair_data(train=PAIRS).vocabulary


def test_a_setting_that_is_assigned_after_the_data_was_read_is_obeyed_and_recorded():
    data = toys.pair_data()
    assert data.vocabulary.longest == 6
    data.max_length = 2
    assert max(batch.source.shape[1] for batch in data.train_dataloader()) == 3 and data.hparams.max_length == 2


def test_a_plain_module_gets_its_own_seeds_order_after_a_task(monkeypatch):
    trained_batches(toys.translator(dim=8), data := toys.pair_data(), max_steps=1)
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    assert [batch.rows for batch in data.train_dataloader()] == [b.rows for b in toys.pair_data().train_dataloader()]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5", "2"], [0.5, 2]),
        (["TRUE", "false"], [1, 0]),
        (["1", "news"], ["1", "news"]),
        (["1e-1", "-3"], [0.1, -3]),
    ],
)
def test_a_field_is_read_as_people_write_it(cells, values):
    train = [{"de": "ein Hund", "en": "a dog", "w": cell} for cell in cells]
    found = toys.pair_data(train=train, source="de", target="en", fields="w").field_values("train")["w"]
    assert found.tolist() == pytest.approx(values)


@pytest.mark.parametrize("stray", ["NA", "1,000"])
def test_a_stray_cell_among_numbers_is_named(stray):
    train = [{"de": "ein Hund", "en": "a dog", "w": cell} for cell in [*["0.5"] * 20, stray]]
    with pytest.raises(UserError, match=f"line 21: w is '{stray}'"):
        toys.pair_data(train=train, source="de", target="en", fields="w").field_values("train")


def test_a_pair_joins_with_the_first_of_its_directions():
    class ReverseLater(lit_seq.AddOn):
        def joining_epochs(self, task):
            return task.data.selection.indices >= 30

    model = lit_seq.Translator(toys.transformer(8), add_ons=[ReverseLater()])
    assert sorted(counts(trained_batches(model, toys.pair_data(both_ways=True))[0])) == list(range(30))


def test_weights_that_cannot_apply_are_refused():
    class PerRow(lit_seq.AddOn):
        def weights(self, step):
            return torch.ones(len(step.batch.mask))

    for add_on, cause in ((PerRow(), r"\[:, None\]"), (Fixed([1]), "only a ParallelDataModule")):
        with pytest.raises(UserError, match=cause):
            trained_batches(lit_seq.LanguageModel(lit_seq.LSTM(8), add_ons=[add_on]), toys.text_data(bptt=3))


def test_a_changed_field_is_other_training_data():
    def identity(weight):
        train = [{"de": source, "en": target, "w": weight} for source, target in PAIRS]
        return toys.pair_data(train=train, source="de", target="en", fields="w")._identity()

    assert identity(1) == identity(1) != identity(2)


def test_hparams_stay_as_they_were_given():
    train = [{"lemma": source, "tags": "V;PST", "form": target, "w": 1} for source, target in PAIRS]
    data = lit_seq.ParallelDataModule(train, train, source=["lemma", "tags"], target="form", fields="w")
    data.check("fit")
    assert (data.hparams["source"], data.hparams["fields"]) == (["lemma", "tags"], "w")
