"""Predicting a translation's sentence chrF from its search, by a ridge regression on validation lines.

silnlp regresses chrF on the mean token probability alone. Two length ratios are added here as features.
"""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

MIN_LINES = 10
_RIDGE = 3.0  # on standardised features, so that a fit to few lines predicts about their mean
_DECIMALS = 3


class Calibration(TypedDict):
    """A fitted ridge regression, as JSON-serialisable values.

    Attributes:
        intercept: The regression's constant term.
        weights: One coefficient for each feature of `features_of`.
        low: The minimum of each feature in validation. Features are clipped to it, to avoid extrapolation.
        high: The maximum of each feature in validation, to which features are clipped too.
        beam: The beam size of the translations that the regression was fitted to.
    """

    intercept: float
    weights: list[float]
    low: list[float]
    high: list[float]
    beam: int


def features_of(source: str, text: str, log_prob: float, tokens: int) -> list[float]:
    """Return the tokens' geometric mean probability, and the logs of characters per token and per source character."""
    length = max(len(text), 1)
    return [math.exp(log_prob / tokens), math.log(length / tokens), math.log(length / max(len(source), 1))]


def fit_calibration(lines: Sequence[tuple[Sequence[float], float]], beam: int) -> Calibration:
    """Fit a regression to each line's features and its chrF."""
    features, chrf = map(np.array, zip(*lines, strict=True))
    scale = features.std(0).clip(min=0.01)
    standard = (features - features.mean(0)) / scale
    weights = np.linalg.solve(standard.T @ standard + _RIDGE * np.eye(len(scale)), standard.T @ chrf) / scale
    return Calibration(
        intercept=round(float(chrf.mean() - features.mean(0) @ weights), _DECIMALS),
        weights=weights.round(_DECIMALS).tolist(),
        low=features.min(0).round(_DECIMALS).tolist(),
        high=features.max(0).round(_DECIMALS).tolist(),
        beam=beam,
    )


def expected_chrf(calibration: Calibration, features: Sequence[float]) -> float:
    """Return the chrF, from 0 to 100, that a line with these features is expected to have."""
    within = np.clip(features, calibration["low"], calibration["high"])
    return float(np.clip(calibration["intercept"] + within @ calibration["weights"], 0, 100))
