"""Monitoring a run: the progress bar, sample outputs, gradient norms, and advice at the end on what would help."""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import nn
from tqdm import tqdm

from lit_seq.errors import is_interactive, say
from lit_seq.files import replacing
from lit_seq.outputs import SAMPLES_FILE
from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER
from lit_seq.training.budget import budget_of
from lit_seq.training.loop import Trainable, callbacks_of, max_time_seconds
from lit_seq.training.run_folder import RunFolder

_SECONDS_BETWEEN_BARS = 0.5
_SECONDS_BETWEEN_LINES = 20
_MARKDOWN = re.compile(r"[^\w ]|_")
_EARLY_SHARE = 0.7  # a validation within this fraction of a run's steps counts as early
_MIDDLE_SHARE = 0.4
_CLEAR_GAIN = 0.02  # the relative gain over the best early score that counts as still improving
_FEW_EPOCHS = 10  # fewer epochs are taken to be too few to converge
_MANY_EPOCHS = 40
_NEARLY_PERFECT = 0.99  # token accuracy in validation


class Progress(ProgressBar):
    """Shows the step, the loss, tokens per second and the time left, and a line for each validation.

    The bar spans the run's whole budget. Lightning's bars span an epoch, and write to standard output.
    """

    _enabled = True
    _bar: tqdm | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        self._shown_at = self._started = time.monotonic()
        self._tokens_at_start = task.tokens_seen
        self._spent_at_start: float | None = None
        self._seconds = math.inf  # up to the latest step, so that a validation does not skew the pace
        if self._enabled and is_interactive():
            self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", leave=False)

    def on_train_batch_end(self, trainer: Trainer, task: Trainable, *_: Any) -> None:
        if self._spent_at_start is None:
            self._spent_at_start = budget_of(trainer).spent
        self._seconds = time.monotonic() - self._started or math.inf  # Windows' clock ticks only every 16 ms
        wait = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_BARS
        if self._enabled and time.monotonic() - self._shown_at >= wait:
            self._show(trainer, task, [])

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        if self._enabled and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._show(trainer, task, [f"val_{name}" for name in task.shown_scores(_monitor(trainer))])

    def _show(self, trainer: Trainer, task: Trainable, scores: list[str]) -> None:
        self._shown_at = time.monotonic()
        metrics = trainer.callback_metrics
        spent = min(budget_of(trainer).spent, 1)
        pace = (spent - (self._spent_at_start or 0)) / self._seconds
        parts = [
            f"step {trainer.global_step:,}",
            f"loss {float(metrics.get('train_loss', 'nan')):.3f}",
            f"{(task.tokens_seen - self._tokens_at_start) / self._seconds:,.0f} {task.counts}/s",
            f"{tqdm.format_interval((1 - spent) / pace) if pace > 0 else '?'} left",
            *(f"{name} {float(metrics[name]):.4g}" for name in scores if name in metrics),
        ]
        if scores or self._bar is None:
            say(f"{spent:4.0%}  {'  '.join(parts)}")
        else:
            self._bar.n = spent
            self._bar.set_description_str("  ".join(parts))

    def on_train_end(self, trainer: Trainer, task: Trainable) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, trainer: Trainer, task: Trainable, exception: BaseException) -> None:
        self.on_train_end(trainer, task)


class Sample(TypedDict):
    """A sample output from validation. A translator's also has its source and its confidence.

    For a language model, `seen_words` is [generated words that occur in the training text, all generated words].
    """

    text: str
    source: NotRequired[str]
    reference: NotRequired[str]
    confidence: NotRequired[float]
    words: NotRequired[list[Any]]
    alignment: NotRequired[list[tuple[int, int]]]
    seen_words: NotRequired[list[int]]


class Samples(Callback):
    """Sends a task's samples to each logger that takes text and to `samples.json`, and prints generated text."""

    def on_validation_epoch_end(self, trainer: Trainer, task: Trainable) -> None:
        """Generate the samples now, while the model holds the weights that are validated, which may be an average."""
        wanted = any([trainer.loggers, callbacks_of(trainer, RunFolder), callbacks_of(trainer, Progress)])
        due = wanted and trainer.is_global_zero and trainer.state.fn == "fit" and not trainer.sanity_checking
        self._samples = task.samples() if due and task.is_finite() else []

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        if not (samples := self._samples):
            return
        for logger in trainer.loggers:
            _log_samples(logger, samples, trainer.global_step)
        for run in callbacks_of(trainer, RunFolder):
            with replacing(run.folder / SAMPLES_FILE) as file:
                file.write(json.dumps({"step": trainer.global_step, "samples": samples}).encode())
        if callbacks_of(trainer, Progress) and "source" not in samples[0]:
            counts = samples[0].get("seen_words")
            seen = f"  ({counts[0]} of {counts[1]} words occur in training)" if counts else ""
            say(f"Generated   {samples[0]['text']!r}{seen}")


def _log_samples(logger: Any, samples: list[Any], step: int) -> None:
    columns = [name for name in ("source", "text", "reference") if name in samples[0]]
    rows = [[sample[name] for name in columns] for sample in samples]
    plain = "\n\n".join("\n".join(f"{name}: {sample[name]}" for name in columns) for sample in samples)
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


class GradientNorms(Callback):
    """Logs each layer's gradient norm before clipping, as `gradient_norm/NAME`."""

    def on_before_optimizer_step(self, trainer: Trainer, task: Trainable, optimizer: Any) -> None:
        layers = defaultdict(list)
        for name, parameter in trainer.lightning_module.named_parameters():
            if parameter.grad is not None:
                layers[name.rpartition(".")[0]].append(parameter.grad)
        for name, gradients in layers.items():
            norm = nn.utils.get_total_norm(gradients, task.optimizer.norm_type)
            trainer.lightning_module.log(f"gradient_norm/{name}", norm, batch_size=1)


class Advice(Callback):
    """Says at the end of a run whether the model was still improving, and whether it needs more time or more text."""

    def __init__(self) -> None:
        self._scores: list[tuple[int, float]] = []

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        self._scores = [(step, score) for step, score in self._scores if step <= trainer.global_step]

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        score = trainer.callback_metrics.get(monitor := _monitor(trainer) or task.monitor)
        if trainer.state.fn == "fit" and not trainer.sanity_checking and score is not None:
            sign = 1 if monitor.endswith(HIGHER_IS_BETTER) else -1
            self._scores.append((trainer.global_step, sign * float(score)))

    def on_train_end(self, trainer: Trainer, task: Trainable) -> None:
        if self._scores:
            epochs = trainer.global_step * trainer.accumulate_grad_batches / trainer.num_training_batches
            accuracy = float(trainer.callback_metrics.get("val_accuracy", 0))
            say(f"Advice      {advice(self._scores, _monitor(trainer) or task.monitor, epochs, accuracy)}")
            if max_time_seconds(trainer) and trainer.global_step >= trainer.max_steps > 0:
                say(f"{'':12}Its limit in steps came before its time. To train longer, raise --model.schedule.passes.")

    def state_dict(self) -> dict[str, Any]:
        return {"scores": list(self._scores)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._scores = list(state_dict["scores"])


def _monitor(trainer: Trainer) -> str | None:
    """Return the score that picks the best checkpoint, or None if the run has no folder."""
    return next((run.monitor for run in callbacks_of(trainer, RunFolder)), None)


def advice(scores: Sequence[tuple[int, float]], name: str, epochs: float, accuracy: float) -> str:
    """Return the advice for a run from each validation's (step, score). Scores where lower is better are negated."""
    more_time = "Train a new model with more time, such as four times as much."
    if accuracy >= _NEARLY_PERFECT:
        return f"The model gets {accuracy:.1%} of the validation tokens right. It needs no more time and no more text."
    early = {step / scores[-1][0]: score for step, score in scores if step <= _EARLY_SHARE * scores[-1][0]}
    best = max(score for _, score in scores)
    if max(early, default=0) < _MIDDLE_SHARE:  # a gain since the start of a run says nothing about its end
        if epochs >= _MANY_EPOCHS:
            return f"After {epochs:.0f} epochs, the model had probably stopped improving. It needs more text."
    elif best - max(early.values()) > _CLEAR_GAIN * abs(best):
        change = f"{name} went from {abs(max(early.values())):.3g} to {abs(best):.3g} late in the run"
        return f"The model was still improving: {change}. {more_time}"
    elif epochs >= _FEW_EPOCHS:
        return f"The model had stopped improving: {name} stayed near {abs(best):.3g}. It needs more text."
    return f"After {epochs:.1f} epochs, the model was probably still improving. {more_time}"
