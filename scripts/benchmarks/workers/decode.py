"""Translate a file with lit_seq or CTranslate2, and print the speed as JSON.

The time is from text to text with the model already loaded. Each toolkit runs this in its own environment.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

Translate = Callable[[list[str], int], list[str]]

HALF_DTYPES = {"bf16-mixed": "bfloat16", "16-mixed": "float16"}


def load_lit_seq(model: str, device: str, precision: str) -> Translate:
    """Load a run folder or a checkpoint."""
    import torch

    import lit_seq

    translator = lit_seq.load(model).to(device)

    def translate(lines: list[str], beam: int) -> list[str]:
        dtype = getattr(torch, HALF_DTYPES.get(precision, "bfloat16"))
        with torch.autocast(device, dtype, enabled=precision in HALF_DTYPES):
            return translator.translate(lines, beam=beam)

    return translate


def load_ctranslate2(model: str, device: str, precision: str, workers: str, batch_size: str) -> Translate:
    """Load an exported folder into single-threaded workers, among which CTranslate2 shares batches sorted by length."""
    import ctranslate2
    from sentencepiece import SentencePieceProcessor

    dtype = HALF_DTYPES.get(precision, "float32") if device == "cuda" else "float32"  # it has no half types on a CPU
    translator = ctranslate2.Translator(model, device, compute_type=dtype, inter_threads=int(workers), intra_threads=1)
    source, target = (SentencePieceProcessor(f"{model}/{side}.model") for side in ("source", "target"))

    def translate(lines: list[str], beam: int) -> list[str]:
        pieces = source.encode(lines, out_type=str)
        results = translator.translate_batch(pieces, beam_size=beam, patience=2, max_batch_size=int(batch_size))
        return [target.decode_pieces(result.hypotheses[0]) for result in results]

    return translate


def peak_mib() -> float:
    """Return this process's greatest resident size so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(toolkit: str, source: str, folder: str, *settings: str) -> None:
    """Time both kinds of search, and leave their translations in `folder`."""
    translate = {"lit_seq": load_lit_seq, "ctranslate2": load_ctranslate2}[toolkit](*settings)
    lines = Path(source).read_text(encoding="utf-8").removesuffix("\n").split("\n")
    loaded = peak_mib()
    translate(lines[:64], 5)  # warm-up
    speeds = {}
    for search, beam in (("beam", 5), ("greedy", 1)):
        start = time.perf_counter()
        translations = translate(lines, beam)
        speeds[f"{search}_lines_per_second"] = len(lines) / (time.perf_counter() - start)
        Path(folder, f"{search}.txt").write_text("".join(f"{line}\n" for line in translations), encoding="utf-8")
    print(json.dumps(speeds | {"mib_over_loading": peak_mib() - loaded}))


if __name__ == "__main__":
    main(*sys.argv[1:])
