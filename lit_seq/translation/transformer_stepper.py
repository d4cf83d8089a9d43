"""The fast equal of `TranslationStepper` for our Transformer: it copies no cache, and skips closed hypotheses."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.kernels.beam_cache import BeamCache, BeamPacking, make_room
from lit_seq.kernels.paths import takes_cpu_path
from lit_seq.layers.attention import CrossAttention, SelfAttention
from lit_seq.layers.block import Block
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head
from lit_seq.layers.stack import Memory
from lit_seq.networks.state import select_rows
from lit_seq.translation.transformer import Transformer

_ENCODED_AT_ONCE = 1024  # tokens
_WIDEST = 16  # attention's work grows with the square of the beam
_ROW_MULTIPLE = 16  # oneDNN compiles a kernel for each shape that it meets
_LEAST_USED = 0.6  # of the sentences in the cache. With fewer still open, they are moved together


class TransformerStepper:
    """A `Joinable` stepper that translates `source` (B, S) with `beams` hypotheses, in `steps` steps at most.

    Each sentence has K *slots* in the cache. `_slots` (B', K') says which are those of the hypotheses in the search.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        network: Transformer,
        head: Head,
        source: Tensor,
        mask: Tensor,
        beams: int,
        steps: int,
    ) -> None:
        self._embeddings, self._decoder, self._head, self._beams = embeddings, network.decoder, head, beams
        self._memory = _encoded(embeddings, network, source, mask)
        self._rooms = [
            make_room(keys, 2, *keys.shape[:2], steps * beams, keys.shape[3]) for keys, _ in self._memory.blocks
        ]
        self._ancestors = mask.new_zeros(len(source), beams, 0)
        self._slots = self._slots_of(torch.arange(len(source), device=source.device), 1)

    @staticmethod
    def suits(network: Any, beams: int) -> bool:
        """Whether a search of this width is faster here, and gives the same result.

        The cache lays a sentence's hypotheses side by side, so a subclass's own attention would misread positions.
        """
        methods: list[tuple[Any, type, str]] = [(network, Transformer, "encode"), (network, Transformer, "decode")]
        for block in network.decoder.blocks if isinstance(network, Transformer) else ():
            methods += [(block, Block, "forward")]
            methods += [(block.attention, SelfAttention, name) for name in ("forward", "project", "attend")]
            methods += [(block.cross, CrossAttention, name) for name in ("forward", "attend")]
        is_usual = all(getattr(type(layer), name, None) is getattr(base, name) for layer, base, name in methods)
        return is_usual and beams <= _WIDEST

    def step(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        rows = torch.arange(len(tokens), device=tokens.device) if rows is None else rows
        count, (sentences, beams, _) = len(rows), self._ancestors.shape
        rows = torch.cat([rows, rows[:1].expand(-count % _ROW_MULTIPLE if count > _ROW_MULTIPLE else 0)])
        itself = torch.eye(beams, dtype=torch.bool, device=rows.device).expand(sentences, -1, -1)
        self._ancestors = torch.cat([self._ancestors, itself], 2)
        packing = BeamPacking(self._slots.flatten()[rows], sentences, beams)
        caches = [BeamCache(room, self._ancestors) for room in self._rooms]
        hidden, _ = self._decoder(self._embeddings.of_target(tokens[rows, None]), packing, caches, self._memory)
        return self._head.log_probs(hidden)[:count]

    def select(self, rows: Tensor) -> None:
        parents, ancestors = self._slots.flatten()[rows], self._ancestors.flatten(0, 1)
        self._slots = self._slots_of(parents[:, 0] // self._beams, rows.shape[1])
        ancestors[self._slots] = ancestors[parents]
        if len(rows) < _LEAST_USED * len(self._ancestors):
            self._drop_finished()

    def join(self, other: Self) -> None:
        end, count, others = self._ancestors.shape[2], len(self._ancestors), len(other._ancestors)
        for layer, (ours, theirs) in enumerate(zip(self._rooms, other._rooms, strict=True)):
            _, _, heads, size, width = ours.shape
            self._rooms[layer] = room = make_room(ours, 2, count + others, heads, max(size, theirs.shape[3]), width)
            room[:, :count, :, :end], room[:, count:, :, :end] = ours[:, :, :, :end], theirs[:, :, :, :end]
        blocks = zip(self._memory.blocks, other._memory.blocks, strict=True)
        self._memory = Memory(
            [(_joined(ours[0], theirs[0], 2), _joined(ours[1], theirs[1], 2)) for ours, theirs in blocks],
            _joined(self._memory.mask, other._memory.mask, 1),
        )
        self._ancestors = torch.cat([self._ancestors, other._ancestors])
        self._slots = torch.cat([self._slots, other._slots + count * self._beams])

    def _slots_of(self, sentences: Tensor, width: int) -> Tensor:
        return sentences[:, None] * self._beams + torch.arange(width, device=sentences.device)

    def _drop_finished(self) -> None:
        kept, end = self._slots[:, 0] // self._beams, self._ancestors.shape[2]
        for layer, room in enumerate(self._rooms):
            self._rooms[layer] = make_room(room, 2, len(kept), *room.shape[2:])
            for side in (0, 1):
                self._rooms[layer][side, :, :, :end] = room[side, kept, :, :end]
        self._memory, self._ancestors = select_rows((self._memory, self._ancestors), kept)
        self._slots = self._slots_of(torch.arange(len(kept), device=kept.device), self._slots.shape[1])


def _encoded(embeddings: Embeddings, network: Transformer, source: Tensor, mask: Tensor) -> Memory:
    """Encode a few sentences at a time on the CPU, so that the encoder's own values take little memory."""
    rows = max(1, _ENCODED_AT_ONCE // source.shape[1]) if takes_cpu_path(source.device) else len(source)
    parts = zip(source.split(rows), mask.split(rows), strict=True)
    memories = [network.encode(*embeddings.for_encoder(ids, real)) for ids, real in parts]
    layers = zip(*(memory.blocks for memory in memories), strict=True)
    blocks = [(torch.cat([each[0] for each in layer]), torch.cat([each[1] for each in layer])) for layer in layers]
    return Memory(blocks, torch.cat([memory.mask for memory in memories]))


def _joined(first: Tensor, second: Tensor, axis: int) -> Tensor:
    """Join two batches, the shorter padded along `axis`."""
    length, after = max(first.shape[axis], second.shape[axis]), [0, 0] * (first.ndim - 1 - axis)
    return torch.cat([F.pad(each, [*after, 0, length - each.shape[axis]]) for each in (first, second)])
