import pytest

from lit_seq.training.advice import advice


@pytest.mark.parametrize(
    ("scores", "epochs", "accuracy", "expected"),
    [
        ([(50, 30.0), (100, 35.0)], 40, 0.6, "went from 30 to 35"),
        ([(50, -0.3), (100, -0.2)], 40, 0.6, "went from 0.3 to 0.2"),
        ([(50, 35.0), (100, 35.1)], 2, 0.6, "with more time"),
        ([(100, 35.0)], 20, 0.6, "with more time"),
        ([(10, 5.0), (100, 35.0)], 80, 0.6, "needs more text"),
        ([(50, 35.0), (100, 35.1)], 40, 0.6, "needs more text"),
        ([(50, -0.2), (100, -0.3)], 40, 0.6, "needs more text"),
        ([(50, 30.0), (100, 99.0)], 40, 0.999, "no more time and no more text"),
    ],
)
def test_the_advice_follows_the_late_gain_in_either_direction(scores, epochs, accuracy, expected):
    assert expected in advice(scores, "val_score", epochs, accuracy)
