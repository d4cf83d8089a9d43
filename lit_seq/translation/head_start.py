"""First weights with which a new Transformer already translates word by word. Training would be slow to find them.

Target tokens with the same neighbours get like vectors, and a source token gets the mean vector of its translations.
The network starts by finding the source token after the one that it has just translated, and passing its vector on.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lit_seq.data.store import TokenStore
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.positions import rotate, rotations
from lit_seq.special_ids import EOS
from lit_seq.translation.counting import neighbour_vectors, translation_table
from lit_seq.translation.transformer import Transformer

_NEIGHBOURS_SHARE = 0.8  # of a target vector; the rest is random, and tells like tokens apart
_FASTEST_ROTATIONS, _SHARPNESS = 4, 5.0  # these give the previous position about three nats over its neighbours


def head_start_obstacle(network: Transformer, embeddings: Embeddings) -> str | None:
    """Return why these layers cannot take the head start, or None if they can."""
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
    """Whether a subclass's own blocks still have the weights that are set here."""
    needed = ["encoder.blocks.0.before.0.bias"]
    needed += [f"encoder.blocks.0.attention.{name}.weight" for name in ("query_key_value", "output")]
    for number in range(len(network.decoder.blocks)):
        needed += [f"decoder.blocks.{number}.cross.{name}.weight" for name in ("query", "key_value", "output")]
    return dict(network.named_parameters()).keys() >= set(needed)


@torch.no_grad()
def give_head_start(
    network: Transformer, embeddings: Embeddings, stores: list[TokenStore], rows: np.ndarray, tags: int = 0
) -> None:
    """Set the weights from the pairs `rows`, given how many of the last ids are `tags`. The randomness is torch's."""
    with torch.device("cpu"):  # Lightning has made its own device and precision the default
        _count_vectors(embeddings, stores[0], stores[1], rows[torch.randperm(len(rows)).numpy()])
        if tags:  # each ends a source, and has a meaning of its own besides
            table = (embeddings.source or embeddings.target).weight
            table[-tags:] = (table[-tags:] + table[EOS]) / 2**0.5
        _pass_source_through(network)
        if network.encoder.positions == "rotary":
            _attend_to_next(network, _add_previous_token(network))


def _count_vectors(embeddings: Embeddings, sources: TokenStore, targets: TokenStore, rows: np.ndarray) -> None:
    table = embeddings.target.weight
    alike = neighbour_vectors(targets, rows, table.shape[1])
    of_target = normalize(normalize(table.cpu().float()).lerp(alike, _NEIGHBOURS_SHARE))
    of_source = normalize(translation_table(sources, targets, rows) @ of_target)
    if embeddings.source is None:
        share = torch.from_numpy(sources.counts / (sources.counts + targets.counts + 1)).float()[:, None]
        of_target = _blend(of_target, of_source, share)
    else:
        own = embeddings.source.weight
        own.copy_(embeddings.scale * _blend(normalize(own.cpu().float()), of_source, 1.0))
    table.copy_(embeddings.scale * of_target)


def _blend(vectors: Tensor, others: Tensor, share: Tensor | float) -> Tensor:
    """Move unit vectors towards those of `others` that are not zero."""
    return normalize(vectors.lerp(others, share * others.any(1, keepdim=True)))


def _pass_source_through(network: Transformer) -> None:
    """Silence every sublayer but the attention to the source, which adds the vectors that it attends to.

    The last norm turns half the features over, or tied weights would predict the token that has just been read.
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
    """Have the encoder's first attention add the previous token's vector, turned by the matrix that is returned.

    A norm's output has a mean of zero, so a bias of ones gives queries and keys a part that only the position turns.
    """
    weight, dim, heads = network.get_parameter, network.dim, network.shape.heads
    ones = weight("encoder.blocks.0.before.0.bias").fill_(1)
    key = ones.new_zeros(1, dim // heads)
    key[:, : 2 * _FASTEST_ROTATIONS : 2] = _SHARPNESS
    query = rotate(key, rotations(-1, 1, dim // heads, key))
    projection, values = weight("encoder.blocks.0.attention.query_key_value.weight"), _orthogonal(ones)
    projection[2 * dim :] = values
    projection.sub_(projection.mean(1, keepdim=True))
    projection[: 2 * dim] += torch.cat([query, key]).repeat(1, heads).view(-1, 1) / dim
    return weight("encoder.blocks.0.attention.output.weight").copy_(_orthogonal(ones)) @ values


def _attend_to_next(network: Transformer, previous: Tensor) -> None:
    """Have the decoder look for the source token whose `previous` one is like the target token just read."""
    for name, layer in network.named_modules():
        if name.endswith(".cross"):
            layer.query.weight.copy_(queries := _orthogonal(previous))
            layer.key_value.weight[: network.dim] = queries @ previous.T


def _orthogonal(like: Tensor) -> Tensor:
    return nn.init.orthogonal_(torch.empty(len(like), len(like), dtype=torch.float32)).to(like)
