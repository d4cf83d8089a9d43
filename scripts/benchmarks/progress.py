"""A training run's progress, in the same terms for every contestant."""

from dataclasses import dataclass

from harness import Measurement


@dataclass(frozen=True)
class Interval:
    """The work from the previous report up to `step`. `tokens` are real target tokens: no padding."""

    step: int
    seconds: float
    tokens: float


def steady_state(intervals: list[Interval], warm_up_steps: int) -> Measurement:
    """Return the speed and the batch size after the first report that covers `warm_up_steps`."""
    first, *steady = [interval for interval in intervals if interval.step >= warm_up_steps]
    tokens = sum(interval.tokens for interval in steady)
    return {
        "tokens_per_second": tokens / sum(interval.seconds for interval in steady),
        "tokens_per_step": tokens / (steady[-1].step - first.step),
    }
