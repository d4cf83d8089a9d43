"""Which rank gets which examples."""

import datetime
import itertools
import os
import socket

import pytest
import torch
from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy

import lit_seq
from lit_seq import UserError
from lit_seq.cli import main
from lit_seq.ranks import host_group
from lit_seq.training.budget import budget_of
from tests import toys
from tests.runs import harness


class _Batches(Callback):
    def __init__(self):
        self.trained, self.validated, self.draws = [], [], []

    def on_train_epoch_start(self, trainer, task):
        self.trained.append([])

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        self.trained[-1].append(batch)
        self.draws.append(torch.rand(()).item())

    def on_validation_start(self, trainer, task):
        self.validated.append([])

    def on_validation_batch_end(self, trainer, task, outputs, batch, index):
        self.validated[-1].append(batch)


def _watch(ranks, model, data, **settings):
    def run():
        harness.trainer(callbacks=[seen := _Batches()], enable_checkpointing=False, **settings).fit(model, data)
        return seen

    return harness.on_ranks(ranks, run)


def _rows(of_ranks):
    return [row for batches in of_ranks for batch in batches for row in batch.rows]


@pytest.mark.parametrize(("ranks", "count", "accumulate"), [(1, 25, 3), (2, 25, 2), (3, 25, 1), (3, 2, 2)])
def test_each_example_is_trained_on_once_an_epoch_and_validated_once(ranks, count, accumulate):
    data = lit_seq.LinesDataModule(toys.lines(count), toys.lines(2, seed=1), batch_tokens=20)
    seen = _watch(ranks, toys.language_model(), data, max_epochs=3, accumulate_grad_batches=accumulate)
    epochs = [_rows(of_ranks) for of_ranks in zip(*(each.trained for each in seen), strict=True)]
    assert [sorted(rows) for rows in epochs] == [list(range(count))] * 3
    assert count == 2 or epochs[0] != epochs[1] != epochs[2]
    validations = zip(*(each.validated for each in seen), strict=True)
    assert [sorted(_rows(of_ranks)) for of_ranks in validations] == [[0, 1]] * 3
    draws = [draw for each in seen for draw in each.draws]
    assert len(set(draws)) == len(draws), "no two batches share their dropout masks"


def test_a_translator_trains_and_validates_with_fewer_pairs_than_ranks():
    def run():
        trainer = harness.trainer(max_epochs=1)
        trainer.fit(model := toys.translator(), toys.pair_data(2, valid=toys.pairs(1, seed=1)))
        return model.tokens_seen, trainer.callback_metrics["val_tokens"].item()

    def tokens(lines):
        return sum(len(line.split()) + 1 for line in lines)

    assert harness.on_ranks(3, run) == [(tokens(toys.lines(2)), tokens(toys.lines(1, seed=1)))] * 3


def test_each_rank_reads_contiguous_columns_of_its_own():
    words = [f"w{number}" for number in range(119)]  # with the end of the line, 12 columns of 10
    data = toys.text_data(train=[" ".join(words)], bptt=4)
    seen = _watch(2, toys.language_model(), data, max_epochs=1, accumulate_grad_batches=2)
    columns = [
        torch.cat([batch.inputs for batch in each.trained[0] if batch.stream == lane], 1).tolist()
        for each, lane in itertools.product(seen, (0, 1))
    ]
    (ids,) = data.tokenizers[0].encode([" ".join(words)])
    assert sorted(itertools.chain(*columns)) == sorted(ids[start : start + 9] for start in range(0, 120, 10))


def test_nodes_that_hold_different_text_stop_with_a_message():
    def run():
        data = toys.text_data(train=toys.lines(30) + ["a word more"] * harness.rank())
        with pytest.raises(UserError, match=r"Ranks 0 and 1 hold different data \(data.train\)"):
            harness.trainer(max_steps=1).fit(toys.language_model(), data)

    assert harness.on_ranks(2, run) == [None, None]


def test_the_runs_seed_decides_the_order_of_the_examples():
    def order(seed):
        torch.manual_seed(seed)
        trainer = toys.trainer(
            max_steps=3, limit_val_batches=0, callbacks=[seen := _Batches()], enable_checkpointing=False
        )
        trainer.fit(toys.translator(), toys.pair_data())
        return _rows(seen.trained)

    assert order(1) == order(1) != order(2)


def test_beside_the_gradients_a_step_has_two_asynchronous_collectives_and_one_for_muon(tmp_path):
    def run():
        calls = []

        def watch(name, collective):
            def noted(*arguments, **settings):
                if trainer.global_step in (2, 3):
                    calls.append((name, settings.get("async_op")))
                return collective(*arguments, **settings)

            return noted

        for name in ("all_reduce", "broadcast", "barrier", "all_gather", "all_gather_object", "broadcast_object_list"):
            setattr(torch.distributed, name, watch(name, getattr(torch.distributed, name)))
        settings = {"max_time": "00:01:00:00", "val_check_interval": "00:00:10:00", "accumulate_grad_batches": 2}
        trainer = harness.trainer(max_steps=6, callbacks=[lit_seq.RunFolder(tmp_path)], **settings)
        trainer.fit(toys.translator(), toys.pair_data(300))
        return calls

    assert harness.on_ranks(2, run) == [[("all_reduce", True), ("all_reduce", True), ("all_reduce", None)] * 2] * 2


def test_ranks_whose_clocks_differ_end_a_time_budget_together_and_validate(tmp_path):
    def lose_time(trainer, task):
        budget_of(trainer)._earlier_seconds += 3600

    def run():
        late = harness.At(3, lose_time, rank=1)
        return harness.fit(tmp_path, harness.toy_translation, late, max_time="00:00:30:00").global_step

    assert harness.on_ranks(2, run) == [3, 3] and harness.validated_steps(tmp_path) == [3]


def test_the_strategys_timeout_reaches_the_group_for_host_values():
    """Any backend but plain gloo gets such a group beside it, as NCCL does."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    timeout = datetime.timedelta(seconds=123)

    def run():
        torch.distributed.destroy_process_group()  # so that the strategy makes its own
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        strategy = DDPStrategy(timeout=timeout, process_group_backend="cpu:gloo")
        toys.trainer(max_steps=1, devices=2, strategy=strategy).fit(*harness.toy_language())
        return host_group()._get_backend(torch.device("cpu")).options._timeout

    assert harness.on_ranks(2, run) == [timeout, timeout]


def test_ranks_that_cannot_connect_are_told_to_name_their_interface():
    source = "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:152]"
    refused = f"Gloo connectFullMesh failed with {source} timed out connecting: refused, remote=[127.0.1.1]:42915"
    message, status = main._explain(RuntimeError(refused))
    assert status == 1 and "set GLOO_SOCKET_IFNAME" in message and message.endswith("remote=[127.0.1.1]:42915")
    message, _ = main._explain(RuntimeError(f"{source} Connection closed by peer [127.0.0.1]:21402"))
    assert "lost contact" in message and "GLOO_SOCKET_IFNAME" not in message
