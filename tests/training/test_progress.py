import re
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import LambdaCallback

from lit_seq.training import progress
from tests import toys
from tests.runs.harness import toy_language


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_gets_a_bar_and_a_log_gets_lines_and_both_get_each_validation(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "is_watched", lambda: terminal)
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
