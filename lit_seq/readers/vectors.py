"""Word vectors in the text format of GloVe and word2vec."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from lit_seq.errors import UserError, require
from lit_seq.readers.lines import read_lines


def read_vectors(
    file: str | Path, dim: int, wanted: Collection[str], normalize: Callable[[str], str]
) -> dict[str, np.ndarray]:
    """Return the first vector of each `wanted` word, as `normalize` spells it. The file is streamed."""
    vectors: dict[str, np.ndarray] = {}
    width = None
    for number, line in enumerate(read_lines(Path(file).expanduser()), 1):
        fields = line.rstrip().replace("\t", " ").split(" ")
        if not line.strip() or (number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields))):
            continue  # word2vec starts with its count and width
        width = width or len(fields) - 1
        require(
            width == dim, f"{file} holds vectors of {width} numbers, and the network's dim is {dim}. Set it to match."
        )
        require(len(fields) > dim, f"{file}, line {number}: there are fewer than {dim} numbers after the word.")
        word = normalize(" ".join(fields[:-dim]))  # a few of GloVe's words hold spaces
        if word in wanted and word not in vectors:
            try:
                vectors[word] = np.asarray_chkfinite(fields[-dim:], np.float32)
            except ValueError:
                raise UserError(f"{file}, line {number}: the vector holds something that is not a number.") from None
    return vectors
