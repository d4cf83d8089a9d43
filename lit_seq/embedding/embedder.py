"""The sentence-embedding task."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.batch import Batch, Example
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.plan import BatchPlan
from lit_seq.data.store import TokenStore
from lit_seq.embedding import margin as margins
from lit_seq.embedding.encoders import Averaging, SentenceEncoder
from lit_seq.embedding.scores import correlations, retrieval_scores
from lit_seq.embedding.similarity import ScoredPairs, read_scored_pairs
from lit_seq.errors import require, require_choice, require_kind, require_not_negative, require_positive
from lit_seq.layers.embeddings import Embeddings
from lit_seq.networks.interfaces import Output
from lit_seq.networks.modes import inference
from lit_seq.networks.state import State
from lit_seq.optim.optimizers import AdamW, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import default
from lit_seq.ranks import gather
from lit_seq.special_ids import EOS, UNK
from lit_seq.tasks.add_on import Step
from lit_seq.tasks.task import Task
from lit_seq.tokenization.ngrams import CharacterNGrams
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.lightning_internals import batches_begun
from lit_seq.training.logs import log_number

Side = Literal["source", "target"]
Units = tuple[Tensor, Tensor]
"""The ids (N,) of B sentences, one after another, and their lengths (B,)."""

_SIDES: tuple[Side, Side] = ("source", "target")
_UNITS_AT_ONCE = 8192


class SentenceEmbedder(Task):
    """Learns one vector for a sentence from the translations or paraphrases of a `ParallelDataModule`.

    The method is that of Wieting et al. (2019), "Simple and Effective Paraphrastic Similarity from Parallel
    Translations". Unlike their code, dropout and clipping take effect, the mega-batch grows across epochs, and a
    pair that shares a text with another is never its negative.

    Args:
        network: Makes one vector of a sentence's units.
        embeddings: The units' vectors.
        margin: By how much a pair's cosine should exceed that of its hardest negative.
        mega_batch: The most batches that are pooled to find negatives; 1 finds them within each batch.
        anneal: The pool starts as one batch, and grows by one after this many; 0 starts at `mega_batch`.
        scramble: The share of training sentences whose units are shuffled. Character n-grams never are.
        skip_unknown: Leave out units that are not in the vocabulary, instead of giving them a shared vector.
        valid_similarity: A file of scored sentence pairs, or several, for `val_pearson` and `val_spearman`.
        test_similarity: Likewise, for `test`.

    Attributes:
        usual_tokenizer: What the DataModule fits, unless it was given a tokenizer.
    """

    network: SentenceEncoder
    scores: tuple[str, ...] = ("loss", "retrieval")
    reads = (ParallelDataModule,)
    next_command = "embed {model} -i FILE -o FILE.npy"
    counts = "pairs"
    usual_tokenizer = SentencePiece(size=8000, lowercase=True)

    def __init__(
        self,
        network: SentenceEncoder = default(Averaging),
        *,
        embeddings: Embeddings = default(Embeddings, scale=0.3),
        margin: float = 0.4,
        mega_batch: int = 20,
        anneal: int = 50,
        scramble: float = 0.0,
        skip_unknown: bool = True,
        valid_similarity: str | list[str] | None = None,
        test_similarity: str | list[str] | None = None,
        optimizer: Optimizer = default(AdamW, lr=3e-3),
        schedule: Schedule = default(Linear, passes=10),
    ) -> None:
        require_kind("network", network, SentenceEncoder)
        super().__init__(network, embeddings, optimizer, schedule)
        require_positive(margin=margin, mega_batch=mega_batch)
        require_not_negative(anneal=anneal)
        require(0 <= scramble <= 1, f"scramble is a share from 0 to 1, but is {scramble}.")
        self.margin, self.mega_batch, self.anneal = margin, mega_batch, anneal
        self.scramble, self.skip_unknown = scramble, skip_unknown
        self._similarity = {"val": _as_files(valid_similarity), "test": _as_files(test_similarity)}
        if valid_similarity:
            self.scores = (*self.scores, "pearson", "spearman")
        # For each batch that is left of the mega-batch, (B, 3): its pairs, their wrong sources and wrong targets.
        self._mined: deque[Tensor] = deque()
        self._evaluated: list[tuple[Example, np.ndarray, np.ndarray]] = []

    def build(self, vocabulary: Vocabulary) -> None:
        self.embeddings.build(vocabulary, self.network.dim, paired=True)

    # From text to vectors

    def embed(self, lines: Iterable[str], side: Side = "source") -> np.ndarray:
        """Return a float32 row of length 1 for each line, so that the product of two rows is their cosine.

        Args:
            lines: The sentences. All that have no known unit, such as blank ones, get the same row.
            side: Which side of the training pairs they are like. It matters only if each has its own table.
        """
        require_choice("side", side, *_SIDES)
        tokenizer = getattr(self.bound, side)
        texts = [" ".join(line.split()) for line in as_lines(lines)]
        vectors = np.empty((len(texts), self.network.dim), np.float32)
        if not texts:
            return vectors
        store = TokenStore.of(tokenizer.encode(texts, torch.get_num_threads()), len(tokenizer))
        with inference(self), torch.autocast(self.device.type, enabled=False):
            for rows in BatchPlan(store.lengths, _UNITS_AT_ONCE).batches():
                vectors[rows] = self(self._units(store, rows, side), side).float().cpu().numpy()
        return vectors

    def predict_lines(self, lines: list[str]) -> list[list[float]]:
        return self.embed(lines).tolist()

    def forward(self, units: Units, side: Side) -> Tensor:
        """Return the sentences' vectors (B, D), of length 1."""
        ids, lengths = (tensor.to(self.device) for tensor in units)
        table = getattr(self.embeddings, side) or self.embeddings.target
        return nn.functional.normalize(self.network.encode(table.weight, ids, lengths).float(), dim=1)

    def _units(self, store: TokenStore, rows: np.ndarray, side: Side) -> Units:
        """Return the units that count in the lines `rows`. A line that has none is one unknown unit."""
        ids, _ = store.padded(rows)
        if self.training and self.scramble and not isinstance(getattr(self.bound, side), CharacterNGrams):
            shuffled = ids.gather(1, torch.rand(ids.shape).argsort(1))
            ids = shuffled.where(torch.rand(len(ids), 1) < self.scramble, ids)
        mask = ids > (UNK if self.skip_unknown else EOS)
        empty = ~mask.any(1)
        ids[empty, 0], mask[empty, 0] = UNK, True
        return ids[mask], mask.sum(1)

    # Training

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Return the vectors of the sources, their wrong ones, the targets and their wrong ones, one after another."""
        if not self._mined or self._mined[0][:, 0].tolist() != list(batch.rows):
            self._mined = self._mine()
        rows = self._mined.popleft()
        pairs, wrong_sources, wrong_targets = rows[(rows != margins.NO_NEGATIVE).all(1)].numpy().T
        if not len(pairs):  # DDP still awaits every gradient
            return Output(torch.stack([parameter.sum() for parameter in self.parameters()]).expand(0, -1))
        return Output(torch.cat(self._encode_training(np.r_[pairs, wrong_sources], np.r_[pairs, wrong_targets])))

    def loss(self, step: Step, weights: Tensor) -> tuple[Tensor, int]:
        sources, wrong_sources, targets, wrong_targets = step.output.hidden.chunk(4)
        ahead = margins.advantages(sources, targets, wrong_sources, wrong_targets)
        return margins.margin_losses(ahead, self.margin).sum(), len(sources)

    def _encode_training(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Tensor, Tensor]:
        sources, targets = map(self._units, self.data.train_stores, (source_rows, target_rows), _SIDES)
        if self.embeddings.source is not None:
            return self(sources, "source"), self(targets, "target")
        # Each look-up costs a gradient as large as the table, so one serves both sides.
        both = self((torch.cat([sources[0], targets[0]]), torch.cat([sources[1], targets[1]])), "target")
        return both[: len(source_rows)], both[len(source_rows) :]

    def _mine(self) -> deque[Tensor]:
        """Pool this batch with this rank's next ones, and find each pair's negatives among them all."""
        epoch, length = self.current_epoch, int(self.trainer.num_training_batches)
        first = batches_begun(self.trainer) - 1
        size = margins.mega_batch_size(epoch * length + first, self.mega_batch, self.anneal)
        log_number(self, "mega_batch", float(size))
        batches = [np.array(self._make_batch(n).rows, np.int64) for n in range(first, min(first + size, length))]
        rows = np.concatenate(batches)
        mined = torch.from_numpy(rows)[:, None].repeat(1, 3)
        if len(rows):
            stores, filled = self.data.train_stores, list(filter(len, batches))
            texts = margins.number_texts(*([key for each in filled for key in _keys(s, each)] for s in stores))
            with inference(self):
                vectors = [self._encode_training(each, each) for each in filled]
                sources, targets = map(torch.cat, zip(*vectors, strict=True))
                found = margins.hardest_negatives(sources, targets, texts)
            mined[:, 1:] = mined[found, 0].where(found != margins.NO_NEGATIVE, margins.NO_NEGATIVE)
        return deque(mined.split([len(each) for each in batches]))

    def _make_batch(self, number: int) -> Batch:
        laid_out: dict[int, Callable[[int], Batch]] = self.data.once("epoch", dict)
        if self.current_epoch not in laid_out:
            laid_out.clear()
            laid_out[self.current_epoch] = self.trainer.train_dataloader.epoch(self.current_epoch)
        return laid_out[self.current_epoch](number)

    def check_stage(self, stage: str) -> None:
        self._mined.clear()
        unused = (
            getattr(self.data, "subword_dropout", 0)
            or getattr(self.data, "truncate", 0)
            or self.embeddings.word_dropout
        )
        require(
            not unused, "A SentenceEmbedder reads whole lines: it takes no subword_dropout, truncate or word_dropout."
        )
        self._scored_pairs("test" if stage == "test" else "val" if stage != "predict" else "")  # faults show now

    def run_state(self) -> dict[str, Any]:
        """Keep the negatives that are not used yet: the weights that chose them are gone."""
        return {"negatives": gather([rows.clone() for rows in self._mined])}

    def load_run_state(self, state: dict[str, Any]) -> None:
        of_ranks = state.get("negatives", ())
        self._mined = deque(of_ranks[self.global_rank] if len(of_ranks) == self.trainer.world_size else ())

    # Evaluation

    def _scored_pairs(self, prefix: str) -> dict[str, ScoredPairs]:
        files, data = self._similarity.get(prefix, []), self.data
        return data.once(
            ("similarity", *files), lambda: {file: read_scored_pairs(file, data.encoding) for file in files}
        )

    def _correlate(self, pairs: ScoredPairs) -> dict[str, float]:
        return correlations((self.embed(pairs.first) * self.embed(pairs.second)).sum(1), np.array(pairs.scores))

    def start_evaluation(self) -> None:
        self._evaluated = []

    def evaluate(self, batch: Batch) -> None:
        sources = self.embed([example.text for example in batch.examples], "source")
        targets = self.embed([example.references[0] for example in batch.examples], "target")
        self._evaluated += zip(batch.examples, sources, targets, strict=True)

    def finish_evaluation(self) -> dict[str, float]:
        evaluated = sorted((row for of_rank in gather(self._evaluated) for row in of_rank), key=lambda row: row[0])
        self._evaluated = []
        examples, *sides = zip(*evaluated, strict=True)
        sources, targets = (torch.from_numpy(np.stack(side)) for side in sides)
        texts = margins.number_texts([each.text for each in examples], [each.references[0] for each in examples])
        scores = retrieval_scores(sources, targets, texts, self.margin)
        scored = self._scored_pairs("test" if self.trainer.testing else "val")
        of_files = {file: self._correlate(pairs) for file, pairs in scored.items()}
        for name in ("pearson", "spearman") if of_files else ():
            scores[name] = float(np.mean([found[name] for found in of_files.values()]))
            scores |= {f"{name}/{file}": found[name] for file, found in of_files.items() if len(of_files) > 1}
        return scores


def _as_files(files: str | Path | Sequence[str | Path] | None) -> list[str]:
    return [str(file) for file in ([files] if isinstance(files, str | Path) else files or ())]


def _keys(store: TokenStore, rows: np.ndarray) -> list[bytes]:
    """Return a value for each line that is equal for lines with the same units."""
    return [
        ids[:length].tobytes() for ids, length in zip(store.padded(rows)[0].numpy(), store.lengths[rows], strict=True)
    ]
