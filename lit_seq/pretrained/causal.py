"""Moved."""

from lit_seq.pretrained.wrappers import PretrainedBackbone as PretrainedBackbone
