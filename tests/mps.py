"""A simulation of Apple's MPS on the CPU. It knows what MPS refuses, and nothing of its arithmetic or its speed."""

import functools
from pathlib import Path

import torch
import torchgen
import yaml

from tests.devices import Refused, Simulation

MPS = torch.device("mps", 0)
_CHOSEN_FOR_THE_CPU = ("mkldnn_rnn_layer", "_scaled_dot_product_flash_attention_for_cpu")  # MPS has its own


@functools.cache
def _operators():
    file = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(file.read_text(), yaml.CSafeLoader)}


@functools.cache
def _has_kernel(name):
    """Whether torch's own table of operators has a kernel for MPS, or one for all devices."""
    entry = _operators().get(name, {})
    if any("MPS" in keys.split(", ") or "Composite" in keys for keys in entry.get("dispatch", ())):
        return True
    return _has_kernel(entry["structured_delegate"]) if "structured_delegate" in entry else "dispatch" not in entry


class Mac(Simulation):
    device = MPS

    def check_tensor(self, tensor):
        if tensor.dtype == torch.float64 or tensor.is_complex():
            raise Refused(f"MPS has no float64, and only some operations on complex numbers: {tensor.dtype}")

    def check_operator(self, name, args):
        if not (_has_kernel(name) or name.startswith(_CHOSEN_FOR_THE_CPU)):
            raise Refused(f"MPS has no kernel for {name}")

    def check_function(self, name, args, kwargs):
        if (out := kwargs.get("out")) is not None and (not out.is_contiguous() or out is args[0]):
            raise Refused(f"{name} writes over its input or with strides, which not every MPS kernel heeds")
        if name == "scaled_dot_product_attention" and (args[4] if len(args) > 4 else kwargs.get("dropout_p")):
            raise Refused("The fused attention of MPS ignores or refuses dropout")
