import logging
import warnings

import pytest

from lit_seq.data.summary import summarize


@pytest.fixture
def summary(caplog, monkeypatch):
    """Return what a DataModule says as a run opens."""
    monkeypatch.setattr(logging.getLogger("lit_seq"), "handlers", [caplog.handler])

    def introduce(data):
        with warnings.catch_warnings(record=True, action="always") as warned:
            summarize(data)
        return "\n".join([*caplog.messages, *(str(each.message) for each in warned)])

    return introduce
