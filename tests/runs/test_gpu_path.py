"""The code that a GPU runs, run on the CPU: it computes the same, in few shapes and few calls."""

import collections
import random

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode

import lit_seq
from lit_seq.kernels.packing import Packing
from lit_seq.layers.heads import Head
from lit_seq.layers.transformer_layers import rotations
from tests import toys


@pytest.fixture(autouse=True)
def _on_the_gpu_path(monkeypatch):
    monkeypatch.setenv("LIT_SEQ_GPU_PATH", "1")


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = collections.Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})


def test_the_calls_of_the_optimizer_do_not_grow_with_the_layers():
    def count(layers):
        model = toys.translator(encoder_layers=layers, decoder_layers=layers)
        toys.trainer(max_steps=1, limit_val_batches=0).fit(model, toys.pair_data())
        (optimizer,) = model.trainer.optimizers
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        with Calls() as calls:
            optimizer.step()
        return calls.counts

    assert count(1) == count(4)


def batches_of(model, data):
    seen = []
    note = LambdaCallback(on_train_batch_start=lambda trainer, task, batch, index: seen.append(batch))
    toys.trainer(max_epochs=1, limit_val_batches=0, callbacks=[note], enable_checkpointing=False).fit(model, data)
    return seen


@pytest.mark.parametrize("batching", [None, lit_seq.Buckets(), lit_seq.Windows()], ids=type)
def test_an_epoch_has_few_shapes_and_every_pair_once(batching):
    rng = random.Random(0)
    pairs = [tuple(" ".join(rng.choices(toys.WORDS, k=rng.randint(1, 30))) for _ in "st") for _ in range(150)]
    batches = batches_of(toys.translator(), toys.pair_data(train=pairs, batch_tokens=128, batching=batching, augment=0))
    shapes = {tensor.shape for batch in batches for tensor in (batch.source, batch.inputs, batch.mask)}
    assert shapes <= {(128 // length, length) for length in (8, 10, 12, 14, 16, 20, 24, 28, 32)}
    assert sorted(row for batch in batches for row in batch.rows) == list(range(150))
    assert sum(int(batch.mask.sum()) for batch in batches) == sum(len(target.split()) + 1 for _, target in pairs)


def test_a_filled_batch_gives_the_loss_and_gradients_of_the_packed_one(monkeypatch):
    toys.trainer(max_steps=2).fit(model := toys.translator(dropout=0.0), toys.pair_data())
    batch = lit_seq.Batch.of(*([[2 + row % 7] * (1 + row * n % 9) + [0] for row in range(30)] for n in (2, 5)))

    def outcome(batch):
        loss, _ = model.train().loss(model.start_step(batch), batch.mask.float())
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    filled = outcome(batch.filled_to(40, 12))
    monkeypatch.delenv("LIT_SEQ_GPU_PATH")
    torch.testing.assert_close(filled, outcome(batch), atol=1e-4, rtol=1e-4)


def test_a_block_and_the_loss_compile_without_a_break():
    toys.trainer(max_steps=1).fit(model := toys.translator(), toys.pair_data())
    block, mask = model.network.train().decoder.blocks[0], torch.arange(5) < torch.tensor([[5], [3]])

    def loss(x):
        packing = Packing(mask.shape, mask)
        hidden, _ = block(x, packing, rotations(0, 5, 8, x), None, (block.cross.project(x, packing), mask))
        return Head.loss(model.head, hidden, torch.arange(10), mask.flatten().float(), 0.1)[0]

    torch.compile(loss, fullgraph=True, backend="aot_eager")(torch.randn(10, 16)).backward()
    assert all(parameter.grad.any() for parameter in block.parameters())
