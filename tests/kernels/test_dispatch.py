import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lit_seq.kernels import dispatch
from lit_seq.kernels.dispatch import fast_matmul, has_fast_bfloat16, plain_product

CPU = torch.device("cpu")
SETTINGS = torch.backends.mkldnn.matmul
PROCESSORS = {
    "recent AMD": {"sse4a", "avx512_bf16"},
    "older AMD": {"sse4a"},
    "Intel": {"avx512_bf16"},
    "AMD with AMX": {"sse4a", "avx512_bf16", "amx_bf16"},
    "ARM": set(),
}


@pytest.fixture(params=PROCESSORS)
def processor(request, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(PROCESSORS[request.param], True))
    dispatch._processor_has.cache_clear()
    yield request.param
    dispatch._processor_has.cache_clear()


def test_products_go_to_onednn_only_where_it_is_faster_and_cannot_lose_precision(processor):
    before = SETTINGS.fp32_precision
    with pytest.raises(KeyError), fast_matmul(CPU):
        fast = SETTINGS.fp32_precision
        raise KeyError
    assert fast == ("bf16" if processor == "recent AMD" else before)
    assert SETTINGS.fp32_precision == before


def test_a_plain_product_avoids_onednn_in_both_passes_and_has_the_usual_gradients(processor):
    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.aten.bmm.default:
                precisions.append(SETTINGS.fp32_precision)
            return operator(*args, **kwargs or {})

    precisions = []
    inputs = torch.randn(2, 3, 4, 5, requires_grad=True), torch.randn(2, 3, 5, 6, requires_grad=True)
    with fast_matmul(CPU), Products():
        gradients = torch.autograd.grad(plain_product(*inputs).sin().sum(), inputs)
    assert len(precisions) == 3 and "bf16" not in precisions
    torch.testing.assert_close(gradients, torch.autograd.grad(torch.matmul(*inputs).sin().sum(), inputs))


def test_a_step_on_a_gpu_leaves_the_precision_readable(processor):
    with fast_matmul(torch.device("cuda", 0)):
        assert torch.get_float32_matmul_precision() == "highest"


def test_bfloat16_is_fast_only_in_hardware(processor):
    assert has_fast_bfloat16(CPU) == (processor not in ("older AMD", "ARM"))
    assert not has_fast_bfloat16(torch.device("mps"))


@pytest.mark.skipif(torch.cpu.get_capabilities()["architecture"] != "x86_64", reason="The features are those of x86.")
def test_torch_knows_the_features_by_these_names():
    assert PROCESSORS["AMD with AMX"] <= torch.cpu.get_capabilities().keys()


def test_products_keep_full_precision_on_this_processor():
    a, b = torch.randn(200, 256), torch.randn(256, 300)
    with fast_matmul(CPU):
        error = (a @ b - a.double() @ b.double()).abs().max()
    assert error < 1e-3  # bfloat16 would give about 0.2
