"""A model's sample outputs after each validation, for the loggers and the run folder."""

import json
import re
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from lightning.pytorch import Callback, Trainer

from lit_seq.errors import say
from lit_seq.files import replacing
from lit_seq.training.loop import callbacks_of
from lit_seq.training.progress import Progress
from lit_seq.training.run_folder import RunFolder

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

SAMPLES_FILE = "samples.json"
_COLUMNS = ("source", "text", "reference")
_MARKDOWN = re.compile(r"[^\w ]|_")


class Sample(TypedDict):
    """Something that a model wrote in validation; for a translator, with what it was given and how sure it was.

    `seen_words` is how many of a language model's words occur in its training text, and how many it wrote.
    """

    text: str
    source: NotRequired[str]
    reference: NotRequired[str]
    confidence: NotRequired[float]
    words: NotRequired[list[Any]]
    alignment: NotRequired[list[tuple[int, int]]]
    seen_words: NotRequired[list[int]]


class Samples(Callback):
    """Sends them to each logger that takes text, and to `samples.json`; and shows generated text with the progress."""

    def on_validation_epoch_end(self, trainer: Trainer, task: "Task") -> None:
        """Make them now, while the model holds the weights that are validated."""
        wanted = any([trainer.loggers, callbacks_of(trainer, RunFolder), callbacks_of(trainer, Progress)])
        due = wanted and trainer.is_global_zero and trainer.state.fn == "fit" and not trainer.sanity_checking
        self._samples = task.samples() if due and task.is_finite() else []

    def on_validation_end(self, trainer: Trainer, task: "Task") -> None:
        if not (samples := self._samples):
            return
        for logger in trainer.loggers:
            _log(logger, samples, trainer.global_step)
        for run in callbacks_of(trainer, RunFolder):
            with replacing(run.folder / SAMPLES_FILE) as file:
                file.write(json.dumps({"step": trainer.global_step, "samples": samples}).encode())
        if callbacks_of(trainer, Progress) and "source" not in samples[0]:
            counts = samples[0].get("seen_words")
            seen = f"  ({counts[0]} of {counts[1]} words occur in training)" if counts else ""
            say(f"Generated   {samples[0]['text']!r}{seen}")


def _log(logger: Any, samples: list[Any], step: int) -> None:
    columns = [name for name in _COLUMNS if name in samples[0]]
    rows = [[sample[name] for name in columns] for sample in samples]
    plain = "\n\n".join("\n".join(f"{name}: {text}" for name, text in zip(columns, row, strict=True)) for row in rows)
    if hasattr(logger, "log_text"):  # Weights & Biases
        logger.log_text("samples", columns=columns, data=rows, step=step)
    elif hasattr(experiment := getattr(logger, "experiment", None), "add_text"):  # TensorBoard, which reads Markdown
        escaped = [[_MARKDOWN.sub(lambda sign: f"&#{ord(sign[0])};", text) for text in row] for row in rows]
        table = [columns, ["---"] * len(columns), *escaped]
        logger.experiment.add_text("samples", "\n".join(f"| {' | '.join(row)} |" for row in table), step)
    elif hasattr(experiment, "log_text") and hasattr(logger, "run_id"):  # MLflow
        logger.experiment.log_text(logger.run_id, plain, f"samples/step-{step}.txt")
    elif hasattr(experiment, "log_text"):  # Comet
        logger.experiment.log_text(plain, step=step)
