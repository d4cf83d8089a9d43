import pytest
import torch

from lit_seq.kernels import matmul
from lit_seq.kernels.matmul import fast_matmul, has_fast_bfloat16, plain_matmul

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
    matmul._processor_has.cache_clear()
    yield request.param
    matmul._processor_has.cache_clear()


def test_products_go_to_onednn_only_where_it_is_faster_and_cannot_lose_precision(processor):
    before = SETTINGS.fp32_precision
    with pytest.raises(KeyError), fast_matmul():
        fast = SETTINGS.fp32_precision
        with plain_matmul():
            plain = SETTINGS.fp32_precision
        assert SETTINGS.fp32_precision == fast
        raise KeyError
    assert (fast, plain) == (("bf16", "ieee") if processor == "recent AMD" else (before, before))
    assert SETTINGS.fp32_precision == before


def test_bfloat16_is_fast_only_in_hardware(processor):
    assert has_fast_bfloat16(torch.device("cpu")) == (processor not in ("older AMD", "ARM"))
    assert not has_fast_bfloat16(torch.device("mps"))


@pytest.mark.skipif(torch.cpu.get_capabilities()["architecture"] != "x86_64", reason="The features are those of x86.")
def test_torch_knows_the_features_by_these_names():
    assert PROCESSORS["AMD with AMX"] <= torch.cpu.get_capabilities().keys()


def test_products_keep_full_precision_on_this_processor():
    a, b = torch.randn(200, 256), torch.randn(256, 300)
    with fast_matmul():
        error = (a @ b - a.double() @ b.double()).abs().max()
    assert error < 1e-3  # bfloat16 would give about 0.2
