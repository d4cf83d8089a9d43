"""Lexical initialisation: initial weights with which a new Transformer already translates word by word.

Target tokens with similar contexts get similar embeddings, and a source token gets the mean of its translations'.
Cross-attention starts out attending to the source token after the one just translated, and copying its embedding.
"""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lit_seq.data.cache import cached, code_version
from lit_seq.data.dataset import TokenStore
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.transformer_layers import rotate, rotations
from lit_seq.seeds import forked_rng
from lit_seq.tokenization.tokenizers import EOS
from lit_seq.translation.transformer import Transformer

_NEIGHBOURS_SHARE = 0.8  # of a target vector; the rest is random, and tells similar tokens apart
_MAX_TOKENS = 1_000_000  # whose neighbours are counted
_MAX_ALIGNED_TOKENS = 400_000
_WINDOW = 16  # the source tokens to which a target token may align
_EM_ITERATIONS = 4
_DIAGONAL_TENSION = 2.0


def lexical_init_obstacle(network: Transformer, embeddings: Embeddings) -> str | None:
    """Return why these layers cannot take lexical initialisation, or None if they can."""
    norms = network.shape.norms
    if (norms.before, norms.after, norms.end) != ("learned", "absent", "learned"):
        return "it needs the usual norms"
    if not embeddings.is_plain_table or embeddings.vectors or embeddings.target_vectors:
        return "the embeddings are composed, or come from a file"
    if not _has_usual_weights(network):
        return "a block lacks the usual layers"
    if not network.has_default_weights():
        return "the network's own were chosen, replaced or frozen"
    return None


def _has_usual_weights(network: Transformer) -> bool:
    """Whether the blocks, which a subclass may have replaced, have all the parameters that this module sets."""
    needed = ["encoder.blocks.0.before.0.bias"]
    needed += [f"encoder.blocks.0.attention.{name}.weight" for name in ("query_key_value", "output")]
    for number in range(len(network.decoder.blocks)):
        needed += [f"decoder.blocks.{number}.cross.{name}.weight" for name in ("query", "key_value", "output")]
    return dict(network.named_parameters()).keys() >= set(needed)


@torch.no_grad()
def lexical_init(
    network: Transformer, embeddings: Embeddings, stores: list[TokenStore], rows: np.ndarray, tags: int = 0
) -> None:
    """Initialise from the training pairs `rows`, with torch's RNG. The last `tags` source ids are language tags."""
    with torch.device("cpu"):  # Lightning has made its own device and precision the default
        _set_embeddings(embeddings, stores[0], stores[1], np.random.default_rng(0).permutation(rows))
        if tags:  # a tag ends a source as EOS does, and also has a meaning of its own
            table = (embeddings.source or embeddings.target).weight
            table[-tags:] = (table[-tags:] + table[EOS]) / 2**0.5
        _pass_source_through(network)
        if network.encoder.positions == "rotary":
            _attend_to_next(network, _add_previous_token(network))


def _set_embeddings(embeddings: Embeddings, sources: TokenStore, targets: TokenStore, rows: np.ndarray) -> None:
    table = embeddings.target.weight
    dim = table.shape[1]
    rows = _first(rows, targets.lengths[rows], _MAX_TOKENS)
    by_neighbours, translations = _cached_counts(sources, targets, rows, dim)
    rotation = nn.init.orthogonal_(torch.empty(by_neighbours.shape[1], dim, dtype=torch.float32))
    by_neighbours = by_neighbours.float() @ rotation
    target_vectors = normalize(normalize(table.cpu().float()).lerp(by_neighbours, _NEIGHBOURS_SHARE))
    source_vectors = normalize(translations @ target_vectors)
    if embeddings.source is None:
        share = torch.from_numpy(sources.counts / (sources.counts + targets.counts + 1)).float()[:, None]
        target_vectors = _blend(target_vectors, source_vectors, share)
    else:
        own = embeddings.source.weight
        own.copy_(embeddings.scale * _blend(normalize(own.cpu().float()), source_vectors, 1.0))
    table.copy_(embeddings.scale * target_vectors)


def _cached_counts(sources: TokenStore, targets: TokenStore, rows: np.ndarray, dim: int) -> list[Tensor]:
    """Return the `neighbour_vectors` and the `translation_table` of some pairs. The run's seed affects neither."""

    def write(folder: Path) -> None:
        vectors = neighbour_vectors(targets, rows, dim).half()  # half precision hides rounding differences of threads
        tables = [vectors, translation_table(sources, targets, rows)]
        torch.save(tables, content := io.BytesIO())  # saving to a file would obscure a full-disk error
        (folder / "tables.pt").write_bytes(content.getbuffer())

    sides = [[store.digest(rows), len(store.counts)] for store in (sources, targets)]
    inputs = [code_version(Path(__file__)), sides, dim]
    return torch.load(cached("head-start", inputs, write) / "tables.pt", weights_only=True)


def _blend(vectors: Tensor, others: Tensor, share: Tensor | float) -> Tensor:
    """Interpolate unit `vectors` towards `others` by `share`, and renormalise. Zero rows of `others` have no effect."""
    return normalize(vectors.lerp(others, share * others.any(1, keepdim=True)))


def _pass_source_through(network: Transformer) -> None:
    """Zero the output of every sublayer except cross-attention, which is set to copy the vectors that it attends to.

    The final norm negates half the features; otherwise tied embeddings would predict the token just read.
    """
    signs = network.get_parameter("decoder.end.weight")
    signs[::2] = -1
    for name, layer in network.named_modules():
        if name.endswith((".attention.output", ".feed_forward.output")):
            nn.init.zeros_(layer.weight)
        elif name.endswith(".cross"):
            layer.key_value.weight[network.dim :] = (values := _orthogonal(signs))
            layer.output.weight.copy_(signs[:, None] * values.T)


def _add_previous_token(network: Transformer) -> Tensor:
    """Make the first encoder self-attention add the previous token's vector, times the matrix that is returned.

    A norm's output has zero mean, so a bias of ones gives queries and keys a constant part for RoPE to rotate.
    """
    weight = network.encoder.blocks[0].get_parameter
    dim, heads = network.shape.dim, network.shape.heads
    ones = weight("before.0.bias").fill_(1)
    key = ones.new_zeros(1, dim // heads)
    key[:, :8:2] = 5.0  # in the four fastest rotations: the previous position gains three nats over its neighbours
    query = rotate(key, rotations(-1, 1, dim // heads, key))
    projection = weight("attention.query_key_value.weight")
    values = _orthogonal(ones)
    projection[2 * dim :] = values
    projection.sub_(projection.mean(1, keepdim=True))
    projection[: 2 * dim] += torch.cat([query, key]).repeat(1, heads).view(-1, 1) / dim
    return weight("attention.output.weight").copy_(_orthogonal(ones)) @ values


def _attend_to_next(network: Transformer, previous: Tensor) -> None:
    """Make cross-attention attend to the source token whose predecessor resembles the target token just read."""
    for name, layer in network.named_modules():
        if name.endswith(".cross"):
            layer.query.weight.copy_(queries := _orthogonal(previous))
            layer.key_value.weight[: network.dim] = queries @ previous.T


def _orthogonal(like: Tensor) -> Tensor:
    return nn.init.orthogonal_(torch.empty(len(like), len(like), dtype=torch.float32)).to(like)


def neighbour_vectors(store: TokenStore, rows: np.ndarray, dim: int) -> Tensor:
    """Return token embeddings (V, at most `dim`): the SVD of the PPMI matrix of tokens and their adjacent tokens.

    The method is that of Levy, Goldberg and Dagan (2015). A token that does not occur in `rows` gets zeros.
    """
    size = len(store.counts)
    ids = store.joined(rows).astype(np.int64)
    tokens = np.concatenate([ids[:-1], ids[1:]])
    contexts = np.concatenate([ids[1:], ids[:-1] + size])  # left neighbours are numbered after right ones
    cells, together = np.unique(tokens * 2 * size + contexts, return_counts=True)
    tokens, contexts = np.divmod(cells, 2 * size)
    smoothed = np.bincount(contexts, together) ** 0.75
    ratio = together / np.bincount(tokens, together)[tokens] / (smoothed / smoothed.sum())[contexts]
    information = _sparse(tokens, contexts, np.log(ratio.clip(min=1)), (size, 2 * size))
    with forked_rng():
        torch.default_generator.manual_seed(0)
        vectors = normalize(torch.svd_lowrank(information.double(), min(dim, size))[0])
    is_seen = torch.from_numpy(np.bincount(ids, minlength=size) > 0)
    return (vectors - vectors[is_seen].mean(0)) * is_seen[:, None]


def translation_table(sources: TokenStore, targets: TokenStore, rows: np.ndarray) -> Tensor:
    """Return p(target token | source token), sparse, by IBM Model 1 with a diagonal prior (Dyer et al. 2013).

    A target token may align only to the source tokens nearest the diagonal, so that long lines cost no more per token.
    One is added to each source token's count, so that a rare one's row sums to well below 1.
    """
    rows = _first(rows, targets.lengths[rows], _MAX_ALIGNED_TOKENS)
    target_lengths = targets.lengths[rows].astype(np.int64)
    row = np.repeat(rows, target_lengths)[:, None]  # (N, 1), for each target token
    length = sources.lengths[row]
    diagonal = (_count_within(target_lengths)[:, None] / targets.lengths[row] * length).astype(np.float32)
    first = (diagonal.astype(np.int32) - _WINDOW // 2).clip(0, (length - _WINDOW).clip(min=0))
    positions = first + np.arange(_WINDOW, dtype=np.int32)  # (N, window)
    prior = np.exp(-_DIAGONAL_TENSION * abs(positions - diagonal) / length, dtype=np.float32) * (positions < length)
    links = sources.ids[sources.starts(row) + np.minimum(positions, length - 1)].astype(np.int64)
    links = links * len(targets.counts) + targets.joined(rows)[:, None]
    cells, cell = np.unique(links.ravel(), return_inverse=True)
    source_ids, target_ids = np.divmod(cells, len(targets.counts))
    probabilities = np.ones(len(cells))
    for _ in range(_EM_ITERATIONS):
        shares = probabilities[cell].reshape(prior.shape) * prior
        counts = np.bincount(cell, (shares / shares.sum(1, keepdims=True)).ravel())
        probabilities = counts / (np.bincount(source_ids, counts)[source_ids] + 1)
    return _sparse(source_ids, target_ids, probabilities, (len(sources.counts), len(targets.counts)))


def _first(rows: np.ndarray, costs: np.ndarray, limit: int) -> np.ndarray:
    """Return the first rows, up to and including the one at which their cumulative `costs` reach `limit`."""
    return rows[: np.searchsorted(costs.cumsum(), limit) + 1]


def _count_within(sizes: np.ndarray) -> np.ndarray:
    """Return 0, 1, 0, 1, 2 for the sizes 2, 3."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)


def _sparse(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Tensor:
    indices = torch.from_numpy(np.stack([rows, columns]))
    cells = torch.from_numpy(values.astype(np.float32))
    return torch.sparse_coo_tensor(indices, cells, shape, check_invariants=True, is_coalesced=True)
