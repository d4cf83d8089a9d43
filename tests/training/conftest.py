import pytest

import lit_seq


@pytest.fixture(autouse=True)
def _no_samples(monkeypatch):
    """Generating text after each validation would take a quarter of these tests' time."""
    monkeypatch.setattr(lit_seq.LanguageModel, "samples", lambda _: [])
