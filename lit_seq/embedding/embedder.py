"""The sentence-embedding task: its margin loss over hard negatives, and its scores on similarity (STS) files."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_seq.batch import Batch, Example
from lit_seq.data.dataset import TokenStore
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.samplers import batch_by_length
from lit_seq.embedding.encoders import Averaging, SentenceEncoder
from lit_seq.errors import require
from lit_seq.kernels.dispatch import to_device
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.interfaces import Output, State, inference
from lit_seq.optim.optimizers import AdamW, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import NonNegative, Positive, Range, checked, default
from lit_seq.ranks import gather
from lit_seq.readers.similarity import ScoredPairs, read_scored_pairs
from lit_seq.tasks.add_on import Step
from lit_seq.tasks.task import Task
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import EOS, UNK, CharacterNGrams, as_lines
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.loop import batches_started, log_number

Side = Literal["source", "target"]
Tokens = tuple[Tensor, Tensor]  # the concatenated ids (N,) of B sentences, and their lengths (B,)

NO_NEGATIVE = -1
_TOKENS_AT_ONCE = 8192
_COSINES_AT_ONCE = 2**21


class SentenceEmbedder(Task):
    """Learns sentence embeddings from the translations or paraphrases of a `ParallelDataModule`.

    The method is that of Wieting et al. (2019), "Simple and Effective Paraphrastic Similarity from Parallel
    Translations". Unlike their code, dropout and clipping take effect, the mega-batch grows across epochs, and a
    pair that shares a text with another is never its negative.

    Args:
        network: The encoder that pools a sentence's token embeddings into one vector.
        embeddings: The token embeddings.
        margin: The hinge-loss margin by which a pair's cosine should exceed that with its hardest negative.
        mega_batch: The maximum number of batches pooled for hard-negative mining; 1 uses in-batch negatives.
        anneal: The mega-batch starts at one batch and grows by one every `anneal` batches; 0 starts at `mega_batch`.
        scramble: The share of training sentences whose tokens are shuffled. Character n-grams never are.
        skip_unknown: Leave out tokens that are not in the vocabulary, instead of giving them a shared vector.
        valid_similarity: A file of scored sentence pairs, or several, for `val_pearson` and `val_spearman`.
        test_similarity: A file of scored sentence pairs, or several, for `test_pearson` and `test_spearman`.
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
        margin: Positive[float] = 0.4,
        mega_batch: Positive[int] = 20,
        anneal: NonNegative[int] = 50,
        scramble: Annotated[float, Range(ge=0, le=1)] = 0.0,
        skip_unknown: bool = True,
        valid_similarity: str | Path | list[str] | None = None,
        test_similarity: str | Path | list[str] | None = None,
        optimizer: Optimizer = default(AdamW, lr=3e-3),
        schedule: Schedule = default(Linear, passes=10),
    ) -> None:
        super().__init__(network, embeddings, optimizer, schedule)
        self.margin = margin
        self.mega_batch = mega_batch
        self.anneal = anneal
        self.scramble = scramble
        self.skip_unknown = skip_unknown
        self._similarity = {"val": _as_files(valid_similarity), "test": _as_files(test_similarity)}
        if valid_similarity:
            self.scores = (*self.scores, "pearson", "spearman")
        # For each remaining batch of the mega-batch, (B, 3) corpus rows: the pair, its negative source and target.
        self._mined: deque[Tensor] = deque()
        self._evaluated: list[tuple[Example, np.ndarray, np.ndarray]] = []

    def build(self, vocabulary: Vocabulary) -> None:
        self.embeddings.build(vocabulary, self.network.dim, paired=True)

    # From text to vectors

    @checked
    def embed(self, lines: Iterable[str], side: Side = "source") -> np.ndarray:
        """Return a unit-norm float32 row for each line, so that the dot product of two rows is their cosine.

        Args:
            lines: The sentences. All that have no known token, such as blank ones, get the same row.
            side: Whether the lines are like the training sources or targets. It matters only with separate tables.
        """
        tokenizer = getattr(self.vocabulary, side)
        texts = [" ".join(line.split()) for line in as_lines(lines)]
        vectors = np.empty((len(texts), self.network.dim), np.float32)
        if not texts:
            return vectors
        store = TokenStore.of(tokenizer.encode(texts, torch.get_num_threads()), len(tokenizer))
        with inference(self), torch.autocast(self.device.type, enabled=False):
            for rows in batch_by_length(store.lengths, _TOKENS_AT_ONCE):
                vectors[rows] = self(self._tokens(store, rows, side), side).float().cpu().numpy()
        return vectors

    def predict_lines(self, lines: list[str]) -> list[list[float]]:
        return self.embed(lines).tolist()

    def forward(self, tokens: Tokens, side: Side) -> Tensor:
        """Return the unit-norm sentence embeddings (B, D)."""
        ids, lengths = tokens
        table = getattr(self.embeddings, side) or self.embeddings.target
        vectors = self.network.encode(table.weight, to_device(ids, self.device), lengths)
        return nn.functional.normalize(vectors.float(), dim=1)

    def _tokens(self, store: TokenStore, rows: np.ndarray, side: Side) -> Tokens:
        """Return the ids and lengths of the lines `rows`, without EOS and skipped UNKs. An empty line is one UNK."""
        ids, _ = store.padded(rows)
        if self.training and self.scramble and not isinstance(getattr(self.vocabulary, side), CharacterNGrams):
            shuffled = ids.gather(1, torch.rand(ids.shape).argsort(1))
            ids = shuffled.where(torch.rand(len(ids), 1) < self.scramble, ids)
        mask = ids > (UNK if self.skip_unknown else EOS)
        empty = ~mask.any(1)
        ids[empty, 0] = UNK
        mask[empty, 0] = True
        return ids[mask], mask.sum(1)

    # Training

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Return the concatenated embeddings of the sources, negative sources, targets and negative targets."""
        if not self._mined or self._mined[0][:, 0].tolist() != list(batch.indices):
            self._mined = self._mine()
        rows = self._mined.popleft()
        pairs, wrong_sources, wrong_targets = rows[(rows != NO_NEGATIVE).all(1)].numpy().T
        if not len(pairs):  # DDP still awaits every gradient
            return Output(torch.stack([parameter.sum() for parameter in self.parameters()]).expand(0, -1))
        return Output(torch.cat(self._encode_training(np.r_[pairs, wrong_sources], np.r_[pairs, wrong_targets])))

    def loss(self, step: Step, weights: Tensor) -> tuple[Tensor, int]:
        sources, wrong_sources, targets, wrong_targets = step.output.hidden.chunk(4)
        gaps = cosine_gaps(sources, targets, wrong_sources, wrong_targets)
        return margin_losses(gaps, self.margin).sum(), len(sources)

    def _encode_training(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Tensor, Tensor]:
        sources = self._tokens(self.data.train_stores[0], source_rows, "source")
        targets = self._tokens(self.data.train_stores[1], target_rows, "target")
        if self.embeddings.source is not None:
            return self(sources, "source"), self(targets, "target")
        # Each look-up costs a gradient as large as the table, so one serves both sides.
        both = self((torch.cat([sources[0], targets[0]]), torch.cat([sources[1], targets[1]])), "target")
        return both[: len(source_rows)], both[len(source_rows) :]

    def _mine(self) -> deque[Tensor]:
        """Form a mega-batch of this batch and this rank's next ones, and mine each pair's hardest negatives in it."""
        epoch_length = int(self.trainer.num_training_batches)
        first = batches_started(self.trainer) - 1
        size = self.mega_batch
        if self.anneal:
            size = min(size, 1 + (self.current_epoch * epoch_length + first) // self.anneal)
        log_number(self, "mega_batch", float(size))
        numbers = range(first, min(first + size, epoch_length))
        batches = [np.array(self._make_batch(number).indices, np.int64) for number in numbers]
        mined = torch.from_numpy(np.concatenate(batches))[:, None].repeat(1, 3)
        if len(mined):
            texts = (_line_bytes(store, mined[:, 0].numpy()) for store in self.data.train_stores)
            with inference(self):
                vectors = [self._encode_training(rows, rows) for rows in batches if len(rows)]
                sources, targets = map(torch.cat, zip(*vectors, strict=True))
                negatives = hardest_negatives(sources, targets, text_ids(*texts))
            mined[:, 1:] = mined[negatives, 0].where(negatives != NO_NEGATIVE, NO_NEGATIVE)
        return deque(mined.split(list(map(len, batches))))

    def _make_batch(self, number: int) -> Batch:
        batch_makers: dict[int, Callable[[int], Batch]] = self.data.cached("epoch", dict)
        if self.current_epoch not in batch_makers:
            batch_makers.clear()
            batch_makers[self.current_epoch] = self.trainer.train_dataloader.epoch(self.current_epoch)
        return batch_makers[self.current_epoch](number)

    def check_stage(self, stage: str) -> None:
        self._mined.clear()
        alters_lines = getattr(self.data, "subword_dropout", 0) or getattr(self.data, "truncate", 0)
        require(
            not alters_lines and not self.embeddings.word_dropout,
            "A SentenceEmbedder reads whole lines: it takes no subword_dropout, truncate or word_dropout.",
        )
        if stage != "predict":
            self._scored_pairs("test" if stage == "test" else "val")  # so that a bad file is refused at once

    def run_state(self) -> dict[str, Any]:
        """Save the mined negatives that are still unused. A resumed run lacks the weights that chose them."""
        return {"negatives": gather([rows.clone() for rows in self._mined])}

    def load_run_state(self, state: dict[str, Any]) -> None:
        per_rank = state.get("negatives", ())
        self._mined = deque(per_rank[self.global_rank] if len(per_rank) == self.trainer.world_size else ())

    # Evaluation

    def _scored_pairs(self, prefix: str) -> dict[str, ScoredPairs]:
        files = self._similarity[prefix]
        return self.data.cached(
            ("similarity", *files), lambda: {file: read_scored_pairs(file, self.data.encoding) for file in files}
        )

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
        texts = text_ids([example.text for example in examples], [example.references[0] for example in examples])
        negatives = hardest_negatives(sources, targets, texts)
        gaps = cosine_gaps(sources, targets, sources[negatives[:, 0]], targets[negatives[:, 1]])
        gaps[negatives == NO_NEGATIVE] = torch.inf
        loss = float(margin_losses(gaps, self.margin).mean())
        scores = {"loss": loss, "retrieval": 100 * float((gaps > 0).double().mean())}

        files = self._scored_pairs("test" if self.trainer.testing else "val")
        for file, pairs in files.items():
            cosines = (self.embed(pairs.first) * self.embed(pairs.second)).sum(1)
            for name, value in correlations(cosines, np.array(pairs.scores)).items():
                scores[name] = scores.get(name, 0) + value / len(files)
                if len(files) > 1:
                    scores[f"{name}/{file}"] = value
        return scores


def _as_files(files: str | Path | Sequence[str | Path] | None) -> list[str]:
    return [str(file) for file in ([files] if isinstance(files, str | Path) else files or ())]


def _line_bytes(store: TokenStore, rows: np.ndarray) -> list[bytes]:
    starts = store.starts(rows)
    return [store.ids[start:end].tobytes() for start, end in zip(starts, starts + store.lengths[rows], strict=True)]


def correlations(predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    """Return Pearson's and Spearman's correlation, out of 100."""
    measures = {"pearson": pearson_corrcoef, "spearman": spearman_corrcoef}
    columns = torch.tensor(np.stack([predicted, gold]), dtype=torch.float64)
    return {name: 100 * float(measure(*columns)) if np.ptp(predicted) else 0.0 for name, measure in measures.items()}


# The margin loss with the hardest negatives (Wieting and Gimpel 2018). All vectors here have unit norm.


def cosine_gaps(sources: Tensor, targets: Tensor, wrong_sources: Tensor, wrong_targets: Tensor) -> Tensor:
    """Return (N, 2): each pair's cosine minus the cosine with its negative source, and with its negative target."""
    wrong = torch.stack([(wrong_sources * targets).sum(1), (sources * wrong_targets).sum(1)], dim=1)
    return (sources * targets).sum(1, keepdim=True) - wrong


def margin_losses(gaps: Tensor, margin: float) -> Tensor:
    """Return each pair's hinge loss (N,)."""
    return (margin - gaps).relu().sum(1)


def text_ids(sources: Sequence[Hashable], targets: Sequence[Hashable]) -> np.ndarray:
    """Return an id (N, 2) for each side of each pair. Equal texts share one."""
    ids: dict[Hashable, int] = {}
    return np.array([[ids.setdefault(text, len(ids)) for text in side] for side in (sources, targets)]).T


def hardest_negatives(sources: Tensor, targets: Tensor, texts: np.ndarray) -> Tensor:
    """Return the rows (N, 2) of each pair's most similar negative source and negative target, or `NO_NEGATIVE`.

    Pairs that share one of their `texts` (N, 2), which come from `text_ids`, are not each other's negatives.
    """
    repeated = np.flatnonzero((np.bincount(texts.ravel())[texts] > 1).any(1))
    negatives = torch.empty(len(texts), 2, dtype=torch.long, device=sources.device)
    size = max(1, _COSINES_AT_ONCE // len(texts))
    for start in range(0, len(texts), size):
        block = slice(start, start + size)
        in_block = repeated[(start <= repeated) & (repeated < block.stop)]
        matches = [texts[in_block, one, None] == texts[repeated, other] for one in (0, 1) for other in (0, 1)]
        rows, columns = np.nonzero(np.logical_or.reduce(matches))
        shared = to_device(torch.from_numpy((in_block[rows] - start) * len(texts) + repeated[columns]), sources.device)
        for side, (anchors, candidates) in enumerate([(targets, sources), (sources, targets)]):
            cosines = (anchors[block] @ candidates.T).float()
            cosines.diagonal(start).fill_(-torch.inf)
            cosines.view(-1).index_fill_(0, shared, -torch.inf)
            # On a CPU, torch's argmax takes longer than the matrix product.
            closest = torch.from_numpy(cosines.numpy().argmax(1)) if cosines.device.type == "cpu" else cosines.argmax(1)
            negatives[block, side] = closest.where(cosines.gather(1, closest[:, None])[:, 0] > -torch.inf, NO_NEGATIVE)
    return negatives.cpu()
