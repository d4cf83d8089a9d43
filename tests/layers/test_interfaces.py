from torch import nn

from lit_seq.layers.dropout import Dropout
from lit_seq.layers.interfaces import inference


def test_inference_restores_each_submodules_mode():
    model = nn.Sequential(Dropout(0.5), Dropout(0.5).eval())
    with inference(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False]
