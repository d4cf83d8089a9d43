"""Calibrate a trained translator on validation data as `fit` does, and see how `expected_chrf` does on a test set.

python scripts/benchmarks/expected_chrf.py runs/de-en data/multi30k/val data/multi30k/test_2016_flickr de en

With --confidence, `confidence` is rated too. To compare the two, give the validation set as the test set.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import numpy as np
import sacrebleu

import lit_seq
from lit_seq.readers.corpus import Row, open_pairs
from lit_seq.scoring.confidence import calibration_features, fit_calibration
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.pipeline import Translation


def chrf_of(found: list[Translation], rows: list[Row]) -> np.ndarray:
    """Return each line's chrF."""
    pairs = zip(found, rows, strict=True)
    return np.array([sacrebleu.sentence_chrf(line["text"], row.targets).score for line, row in pairs])


def calibrate(model: lit_seq.Translator, rows: list[Row]) -> None:
    """Give a model the calibration that a validation on `rows` would."""
    found = model.search([row.source for row in rows], model.valid_beam)
    chrf = chrf_of(found, rows)
    started = time.process_time()
    pairs = zip(rows, found, strict=True)
    features = [calibration_features(row.source, line["text"], line["log_prob"], line["tokens"]) for row, line in pairs]
    fitted = fit_calibration(list(zip(features, chrf, strict=True)), model.valid_beam)
    print(f"Fitted to {len(rows):,} lines in {time.process_time() - started:.3f} s")
    key = for_direction(model.vocabulary, Direction()).direction_key
    model.set_vocabulary(dataclasses.replace(model.vocabulary, calibration={key: fitted}))


def rate(name: str, model: lit_seq.Translator, rows: list[Row], field: str) -> None:
    """Print how well a field of the translations predicts their chrF, and what the search with it costs."""
    started = time.process_time()
    found = model.search([row.source for row in rows], **{field: True})
    cost = 1000 * (time.process_time() - started) / len(rows)
    real = chrf_of(found, rows)
    rated = np.array([line[field] for line in found])
    caught = np.isin(real.argsort()[: len(rows) // 10], rated.argsort()[: len(rows) // 5]).mean()
    print(
        f"{name}: mean {field} {rated.mean():.2f}, real chrF {real.mean():.2f}; {caught:.0%} of the worst tenth is in "
        f"the fifth rated lowest; Pearson {np.corrcoef(rated, real)[0, 1]:.2f}; {cost:.1f} ms a line"
    )


def main() -> None:
    """Calibrate, and rate the checkpoint and its export."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "valid", "test", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--confidence", action="store_true")
    options = parser.parse_args()
    valid, test = (list(open_pairs(name, options.source, options.target)[0]) for name in (options.valid, options.test))
    model = lit_seq.load(options.model)
    calibrate(model, valid)
    rate("checkpoint", model, test, "expected_chrf")
    if options.confidence:
        rate("checkpoint", model, test, "confidence")
    with tempfile.TemporaryDirectory() as folder:
        rate("export", lit_seq.load(lit_seq.export(model, Path(folder, "export"))), test, "expected_chrf")


if __name__ == "__main__":
    main()
