"""Writing the results of `predict` as one file, whatever the number of ranks."""

import argparse
import contextlib
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_seq.batch import Batch
from lit_seq.cli.streams import output_format, output_lines
from lit_seq.outputs import Name
from lit_seq.ranks import gather, max_over_ranks
from lit_seq.tasks.task import Task


class PredictionWriter(Callback):
    """Runs of lines are dealt to the ranks in turn, so the first rank writes one batch of each, round by round.

    Args:
        options: The command's, with its `-o`.
        inputs: The model and the files of settings.
    """

    def __init__(self, options: argparse.Namespace, inputs: Sequence[Name | None]) -> None:
        self._options = options
        self._inputs = inputs
        self._form = output_format(options, "text", "jsonl")
        self._open = contextlib.ExitStack()

    def on_predict_start(self, trainer: Trainer, task: Task) -> None:
        self._rounds_left = int(max_over_ranks(trainer.num_predict_batches[0]))
        if trainer.is_global_zero:
            inputs = [*self._inputs, *task.data.predict_files]
            output = output_lines(self._options, self._form, *inputs, languages=task.bound.languages or ())
            self._write = self._open.enter_context(output)

    def on_predict_batch_end(
        self, trainer: Trainer, task: Task, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._play_round(trainer, outputs)

    def on_predict_end(self, trainer: Trainer, task: Task) -> None:
        while self._rounds_left:
            self._play_round(trainer, [])
        self._open.close()

    def on_exception(self, trainer: Trainer, task: Task, exception: BaseException) -> None:
        self._open.__exit__(type(exception), exception, exception.__traceback__)  # leaves no half-written file

    def _play_round(self, trainer: Trainer, results: Sequence[Any]) -> None:
        self._rounds_left -= 1
        of_ranks = gather(results)
        if trainer.is_global_zero:
            found = [result for run in of_ranks for result in run]
            if self._form == "jsonl":
                found = [{"text": result} if isinstance(result, str) else result for result in found]
            self._write(found)
