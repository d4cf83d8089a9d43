import pytest
import torch

import lit_seq
from lit_seq import Embeddings, UserError
from tests import toys


def fit(embeddings, steps=2, **settings):
    model = lit_seq.Translator(toys.transformer(4), embeddings=embeddings, **settings)
    trainer = toys.trainer(max_steps=steps, limit_val_batches=0)
    trainer.fit(model, toys.pair_data())
    return model, trainer


@pytest.mark.parametrize("header", ["", "3 4\n"])
@pytest.mark.parametrize("frozen", [True, False])
def test_vectors_come_from_a_file_that_a_checkpoint_does_not_need(header, frozen, tmp_path, capsys):
    (file := tmp_path / "vectors.txt").write_text(f"{header}cat 1 2 3 4 \nno such 0 0 0 0\nant 0.5 0 0 -1e-1\n")
    model, trainer = fit(Embeddings(vectors=file, frozen=frozen))
    assert "2 of 18 tokens (11.1%)" in capsys.readouterr().err
    trainer.save_checkpoint(tmp_path / "model")
    file.unlink()
    cat = lit_seq.load(tmp_path / "model").embeddings.target.weight[model.vocabulary.source.tokens.index("cat")]
    assert cat.tolist() == pytest.approx([1, 2, 3, 4], abs=0.1)
    assert (cat.tolist() == [1, 2, 3, 4]) == frozen


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cat 1 2\n", "dim is 4"),
        ("a 1 2 3 4\nb 1\n", "line 2"),
        ("cat 1 2 x 4\n", "not a number"),
        ("z 1 2 3 4", "none of"),
    ],
)
def test_a_faulty_file_of_vectors_is_refused(text, named, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(UserError, match=named):
        fit(Embeddings(vectors=tmp_path / "vectors.txt"))


def test_norms_are_capped():
    model, _ = fit(Embeddings(max_norm=0.5, norm_type=1))
    assert model.embeddings.target.weight.abs().sum(1).max().item() == pytest.approx(0.5, abs=1e-5)


def test_the_output_can_be_tied_to_the_source_alone():
    model, _ = fit(Embeddings(shared=False), head=lit_seq.Softmax("source"))
    assert model.head.weight is model.embeddings.source.weight is not model.embeddings.target.weight


def test_a_dropped_word_is_zero_wherever_it_occurs():
    embeddings = Embeddings(word_dropout=0.5)
    embeddings.build(toys.pair_data().vocabulary, 4, paired=False)
    dropped = (embeddings.of_target(torch.arange(18).repeat(2, 1)) == 0).all(2)
    assert torch.equal(*dropped) and 0 < dropped[0].sum() < 18


def test_a_sources_own_table_is_capped_too():
    model, _ = fit(Embeddings(shared=False, max_norm=0.5), steps=1)
    assert model.embeddings.source.weight.norm(dim=1).max().item() == pytest.approx(0.5, abs=1e-5)


def test_no_word_is_dropped_outside_training():
    embeddings = Embeddings(word_dropout=0.5)
    embeddings.build(toys.pair_data().vocabulary, 4, paired=False)
    assert torch.equal(embeddings.eval().of_target(torch.arange(18)), embeddings.target.weight)
