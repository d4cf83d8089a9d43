"""The benchmarks' text: plain or gzip files, and the same text cut into pieces for the peers."""

import gzip
import hashlib
from pathlib import Path

import sentencepiece
from harness import WORK

SOURCE, TARGET = "de", "en"
TRAIN, VALID, TEST = "train", "val", "test_2016_flickr"


def find(folder: Path, name: str) -> Path:
    """Return the file `name` in `folder`, compressed or not."""
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    raise SystemExit(f"{folder} has no {name} or {name}.gz. Get the corpus with `lit-seq download`, and give --data.")


def read_lines(folder: Path, name: str) -> list[str]:
    """Return the lines of the file `name` in `folder`."""
    path = find(folder, name)
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().removesuffix("\n").split("\n")


def write_lines(path: Path, lines: list[str]) -> None:
    """Write one line for each of `lines`."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def cut_into_pieces(data: Path, size: int) -> Path:
    """Fit `size` joint pieces to the training pairs, and cut every split with them, once.

    Returns:
        A folder with `pieces.model`, `pieces.txt` (one piece a line, `</s>` and `<unk>` first) and the cut splits.
    """
    text = read_lines(data, f"{TRAIN}.{SOURCE}") + read_lines(data, f"{TRAIN}.{TARGET}")
    digest = hashlib.sha256("\n".join(text).encode()).hexdigest()[:8]
    folder = WORK / "pieces" / f"{digest}-{size}"
    if (folder / "pieces.txt").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_prefix=str(folder / "pieces"),
        model_type="bpe",
        vocab_size=size,
        character_coverage=1.0,
        eos_id=0,
        unk_id=1,
        bos_id=-1,
        minloglevel=2,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
    for name in (f"{split}.{side}" for split in (TRAIN, VALID, TEST) for side in (SOURCE, TARGET)):
        write_lines(folder / name, [" ".join(line) for line in tokenizer.encode(read_lines(data, name), out_type=str)])
    write_lines(folder / "pieces.txt", [tokenizer.id_to_piece(index) for index in range(size)])
    return folder
