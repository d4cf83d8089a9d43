"""Moved."""

from lit_seq.layers.transformer_layers import CrossAttention as CrossAttention
from lit_seq.layers.transformer_layers import SelfAttention as SelfAttention
from lit_seq.layers.transformer_layers import attend as attend
from lit_seq.layers.transformer_layers import attention as attention
from lit_seq.layers.transformer_layers import causal_mask as causal_mask
