"""Moved."""

from lit_seq.pretrained.wrappers import PretrainedEncoderDecoder as PretrainedEncoderDecoder
