"""Writing the results of `predict` as one file, whatever the number of ranks."""

import argparse
import contextlib
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_seq.cli.streams import choose_format, line_writer
from lit_seq.outputs import Name
from lit_seq.ranks import gather, max_over_ranks
from lit_seq.tasks.task import Task


class PredictionWriter(Callback):
    """Writes predictions in input order. Batches are sharded round-robin, so rank 0 gathers one per rank at a time.

    Args:
        options: The parsed command line, whose `output` is the file to write.
        inputs: The paths of the checkpoint and the config files, which the output must not overwrite.
    """

    def __init__(self, options: argparse.Namespace, inputs: Sequence[Name | None]) -> None:
        self._output = options.output
        self._inputs = inputs
        self._format = choose_format(options.output, "text", "jsonl")
        self._open = contextlib.ExitStack()

    def on_predict_start(self, trainer: Trainer, task: Task) -> None:
        self._rounds_left = int(max_over_ranks(trainer.num_predict_batches[0]))
        if trainer.is_global_zero:
            inputs = [*self._inputs, *task.data.predict_files]
            writer = line_writer(self._output, self._format, *inputs, languages=task.vocabulary.languages or ())
            self._write = self._open.enter_context(writer)

    def on_predict_batch_end(self, trainer: Trainer, task: Task, outputs: Any, *_: Any) -> None:
        self._gather_and_write(trainer, outputs)

    def on_predict_end(self, trainer: Trainer, task: Task) -> None:
        while self._rounds_left:
            self._gather_and_write(trainer, [])
        self._open.close()

    def on_exception(self, trainer: Trainer, task: Task, exception: BaseException) -> None:
        self._open.__exit__(type(exception), exception, exception.__traceback__)  # leaves no half-written file

    def _gather_and_write(self, trainer: Trainer, outputs: Sequence[Any]) -> None:
        self._rounds_left -= 1
        results = [result for batch in gather(outputs) for result in batch]
        if self._format == "jsonl":
            results = [{"text": result} if isinstance(result, str) else result for result in results]
        if trainer.is_global_zero:
            self._write(results)
