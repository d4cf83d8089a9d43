import re
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import LambdaCallback

from lit_seq.training import progress
from lit_seq.training.progress import advice
from tests import toys
from tests.runs.harness import toy_language


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_gets_a_bar_and_a_log_gets_lines_and_both_get_each_validation(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "is_interactive", lambda: terminal)
    for name in ("_SECONDS_BETWEEN_BARS", "_SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(progress, name, 0)
    settings = {"enable_progress_bar": True, "enable_checkpointing": False, "val_check_interval": 2}
    toys.trainer(max_steps=4, callbacks=[progress.Progress()], **settings).fit(*toy_language())
    output, messages = capsys.readouterr()
    assert output == "" and ("\r" in messages) == terminal
    assert re.search(r"step 1  loss [\d.]+  [\d,]+ tokens/s", messages)
    assert re.findall(r"(\d+)%  step .* left .*val_perplexity", messages) == ["50", "100"]


def test_a_long_validation_does_not_skew_the_time_left(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    passing = LambdaCallback(
        on_train_batch_start=lambda *_: setattr(clock, "now", clock.now + 1),
        on_validation_start=lambda *_: setattr(clock, "now", clock.now + 600),
    )
    settings = {"enable_progress_bar": True, "enable_checkpointing": False, "val_check_interval": 10}
    settings |= {"num_sanity_val_steps": 0, "callbacks": [passing, progress.Progress()]}
    toys.trainer(max_steps=20, **settings).fit(*toy_language())
    assert re.search(r"50%  step 10 .* 00:1[01] left  val_", capsys.readouterr().err)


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
