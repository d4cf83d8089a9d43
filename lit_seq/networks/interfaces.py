"""Moved."""

from lit_seq.layers.interfaces import Backbone as Backbone
from lit_seq.layers.interfaces import EncoderDecoder as EncoderDecoder
from lit_seq.layers.interfaces import Network as Network
from lit_seq.layers.interfaces import Output as Output
