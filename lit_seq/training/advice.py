"""Advice at the end of a run: whether more time or more text would give a better model."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_seq.errors import say
from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER
from lit_seq.training.loop import Trainable, allowed_seconds, callbacks_of
from lit_seq.training.run_folder import RunFolder

_EARLY_SHARE = 0.7  # a validation within this fraction of a run's steps counts as early
_MIDDLE_SHARE = 0.4
_CLEAR_GAIN = 0.02  # the relative gain over the best early score that counts as still improving
_FEW_EPOCHS = 10  # fewer epochs are taken to be too few to converge
_MANY_EPOCHS = 40
_NEARLY_PERFECT = 0.99  # token accuracy in validation


class Advice(Callback):
    """Says at the end of a run whether the model was still improving, and whether it needs more time or more text."""

    def __init__(self) -> None:
        self._scores: list[tuple[int, float]] = []

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        self._scores = [(step, score) for step, score in self._scores if step <= trainer.global_step]

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        score = trainer.callback_metrics.get(monitor := _monitor(trainer, task))
        if trainer.state.fn == "fit" and not trainer.sanity_checking and score is not None:
            sign = 1 if monitor.endswith(HIGHER_IS_BETTER) else -1
            self._scores.append((trainer.global_step, sign * float(score)))

    def on_train_end(self, trainer: Trainer, task: Trainable) -> None:
        if self._scores:
            epochs = trainer.global_step * trainer.accumulate_grad_batches / trainer.num_training_batches
            accuracy = float(trainer.callback_metrics.get("val_accuracy", 0))
            say(f"Advice      {advice(self._scores, _monitor(trainer, task), epochs, accuracy)}")
            if allowed_seconds(trainer) and trainer.global_step >= trainer.max_steps > 0:
                say(f"{'':12}Its limit in steps came before its time. To train longer, raise --model.schedule.passes.")

    def state_dict(self) -> dict[str, Any]:
        return {"scores": list(self._scores)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._scores = list(state_dict["scores"])


def _monitor(trainer: Trainer, task: Any) -> str:
    return next((str(run.monitor) for run in callbacks_of(trainer, RunFolder)), task.monitor)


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
