"""Switching a module between training and evaluation for a while."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from lit_seq.kernels.matmul import fast_matmul
from lit_seq.seeds import ONE_AT_A_TIME


@contextlib.contextmanager
def inference(module: nn.Module) -> Iterator[None]:
    """Run without gradients or dropout, one thread at a time, and then restore the mode that each submodule had."""
    with ONE_AT_A_TIME:
        modes = [(child, child.training) for child in module.modules()]
        module.eval()
        try:
            with torch.no_grad(), fast_matmul():
                yield
        finally:
            for child, training in modes:
                child.training = training
