"""Spoils a parallel corpus in the ways that real ones are spoiled, and says which pairs it touched."""

import random
from collections.abc import Sequence

Pair = tuple[str, str]
KINDS = ("swapped", "shifted", "copied", "foreign")
MIXED = ("swapped", "copied", "cut", "shuffled", "foreign")
_BLOCK = 50


def spoil(pairs: list[Pair], share: float, foreign: list[str], seed: int) -> tuple[list[Pair], list[str | None]]:
    """Spoil the targets of `share` of the pairs, a quarter in each way.

    `swapped` targets trade places at random, `shifted` ones move up by a line within blocks of 50, `copied` ones
    repeat the source, and `foreign` ones are drawn from `foreign`.

    Returns:
        The pairs, and how each was spoiled, or None if it is as before.
    """
    rng = random.Random(seed)
    each = round(len(pairs) * share / len(KINDS))
    starts = rng.sample(range(0, len(pairs) - _BLOCK, _BLOCK), round(each / _BLOCK))
    changes = {row: ("shifted", pairs[row + 1][1]) for start in starts for row in range(start, start + _BLOCK)}
    rows = rng.sample([row for row in range(len(pairs)) if row not in changes], 3 * each)
    swapped, copied, replaced = rows[::3], rows[1::3], rows[2::3]
    changes |= {row: ("swapped", pairs[swapped[place - 1]][1]) for place, row in enumerate(swapped)}
    changes |= {row: ("copied", pairs[row][0]) for row in copied}
    changes |= {row: ("foreign", line) for row, line in zip(replaced, rng.sample(foreign, each), strict=True)}

    spoiled = [(source, changes[row][1] if row in changes else target) for row, (source, target) in enumerate(pairs)]
    sound = set(pairs)  # a source with several translations may be dealt another of them
    return spoiled, [None if pair in sound else changes[row][0] for row, pair in enumerate(spoiled)]


def spoil_targets(
    pairs: list[Pair], share: float, kinds: Sequence[str], foreign: list[str]
) -> tuple[list[Pair], list[str | None]]:
    """Spoil `share` of the targets, in equal parts by each of `kinds`, which are among `MIXED`.

    Returns:
        The pairs, and how each was spoiled, or None if it is as before.
    """
    rng = random.Random(0)
    rows = rng.sample(range(len(pairs)), round(share * len(pairs)))
    spoiled = list(pairs)
    labels: list[str | None] = [None] * len(pairs)
    for number, kind in enumerate(kinds):
        own = rows[number :: len(kinds)]
        for place, row in enumerate(own):
            source, target = pairs[row]
            words = target.split()
            changed = {
                "swapped": pairs[own[place - 1]][1],
                "copied": source,
                "cut": " ".join(words[: max(len(words) // 2, 1)]),
                "shuffled": " ".join(rng.sample(words, len(words))),
                "foreign": rng.choice(foreign),
            }[kind]
            if changed != target:
                spoiled[row] = (source, changed)
                labels[row] = kind
    return spoiled, labels
