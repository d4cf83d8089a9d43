import re

import pytest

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
