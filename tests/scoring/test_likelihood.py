import pytest

from lit_seq.scoring import likelihood
from tests import toys


@pytest.mark.parametrize("rows", [1, 3, 9, 20])
def test_a_line_gets_ten_dropout_passes_however_many_fit_in_a_batch(rows, monkeypatch):
    monkeypatch.setattr(likelihood, "_TOKENS_AT_ONCE", 4 * rows)
    model = toys.translator(dropout=0.1)
    model.vocabulary = toys.pair_data().vocabulary
    samples = likelihood.sample_log_probs(model, [2, 3, 4], [2, 3], seed=0)
    assert samples.shape == (10, 4) and len(samples.unique(dim=0)) == 10
