"""Print a sentence embedder's test scores, how well it mines, and its speed, as JSON."""

import json
import sys
import time

from lightning import Trainer

import lit_seq
from lit_seq.readers.corpus import open_pairs
from lit_seq.readers.lines import read_lines


def main(run: str, pairs: str, similarity: str, text: str, device: str) -> None:
    """Test the embedder of `run` on `pairs` and `similarity`, and time it on `text`."""
    model = lit_seq.SentenceEmbedder.load_from_checkpoint(run, test_similarity=similarity)
    data = lit_seq.ParallelDataModule(test=pairs, source="eng", target="deu")
    scores = Trainer(accelerator=device, devices=1, logger=False, enable_progress_bar=False).test(model, data)[0]
    figures = {name.removeprefix("test_"): value for name, value in scores.items()}

    # The first two thirds of one side against the last two of the other: half of each has no translation.
    model, rows = model.to(device), list(open_pairs(pairs, "eng", "deu")[0])
    third = len(rows) // 3
    mined = lit_seq.mine(model, [row.source for row in rows[:-third]], [row.targets[0] for row in rows[third:]])
    right = sum(pair.source_line == pair.target_line + third for pair in mined)
    figures |= {"mining precision": 100 * right / len(mined), "mining recall": 100 * right / (len(rows) - 2 * third)}

    lines, start = list(read_lines(text)), time.perf_counter()
    model.embed(lines, "target")
    print(json.dumps(figures | {"lines per second": len(lines) / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
