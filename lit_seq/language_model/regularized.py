"""Moved."""

from lit_seq.language_model.recurrent import AWDLSTM as AWDLSTM
from lit_seq.language_model.recurrent import QRNN as QRNN
