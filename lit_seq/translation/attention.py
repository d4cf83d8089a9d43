"""Moved."""

from lit_seq.translation.attention_weights import Attention as Attention
from lit_seq.translation.attention_weights import attention_to_source as attention_to_source
