"""Convert a Marian checkpoint to CTranslate2, and translate a file of pieces with a beam of 5."""

import sys
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np
from ctranslate2.converters import MarianConverter


def convert(checkpoint: Path, vocabulary: Path, folder: Path) -> str:
    """Convert into `folder`. The converter wants a YAML vocabulary, and exactly one NUL after the settings."""
    arrays = dict(np.load(checkpoint))
    settings = arrays["special:model.yml"].tobytes().rstrip(b"\0") + b"\0"
    np.savez(folder / "model.npz", **arrays | {"special:model.yml": np.frombuffer(settings, dtype=np.int8)})
    quoted = [piece.replace("'", "''") for piece in vocabulary.read_text(encoding="utf-8").split()]
    entries = "".join(f"'{piece}': {index}\n" for index, piece in enumerate(quoted))
    (folder / "vocabulary.yml").write_text(entries, encoding="utf-8")
    return MarianConverter(str(folder / "model.npz"), [str(folder / "vocabulary.yml")]).convert(str(folder / "model"))


def main(checkpoint: str, vocabulary: str, source: str, output: str, device: str, workers: str, penalty: str) -> None:
    """Write one line of pieces to `output` for each line of `source`."""
    with tempfile.TemporaryDirectory() as folder:
        model = convert(Path(checkpoint), Path(vocabulary), Path(folder))
        translator = ctranslate2.Translator(model, device, inter_threads=int(workers), intra_threads=1)
        translator.translate_file(
            source, output, max_batch_size=32, beam_size=5, max_decoding_length=100, length_penalty=float(penalty)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
