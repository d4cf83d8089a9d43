"""Moved."""

from lit_seq.scoring.corpus_metrics import bleu_tokenizer_for as bleu_tokenizer_for
from lit_seq.scoring.corpus_metrics import line_statistics as line_statistics
from lit_seq.scoring.corpus_metrics import make_bleu as make_bleu
from lit_seq.scoring.corpus_metrics import make_metrics as make_metrics
from lit_seq.scoring.corpus_metrics import score_of as score_of
from lit_seq.scoring.corpus_metrics import score_translations as score_translations
from lit_seq.scoring.corpus_metrics import without_blanks as without_blanks
