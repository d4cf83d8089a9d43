"""Moved."""

from lit_seq.translation.text.corpus_stats import CorpusStats as Habits  # noqa: F401
from lit_seq.translation.text.corpus_stats import stats_of as habits_of  # noqa: F401
