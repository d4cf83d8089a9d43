"""Moved."""

from lit_seq.translation.ctranslate2_engine import ExportedTranslator as ExportedTranslator
