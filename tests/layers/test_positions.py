import torch

from lit_seq.layers.transformer_layers import rotate, rotations, sinusoids


def test_sinusoids_match_the_formula():
    expected = torch.tensor([[0.841471, 0.540302, 0.010000, 0.999950]])
    torch.testing.assert_close(sinusoids(1, 1, 4, expected), expected)


def test_rotary_scores_depend_only_on_distance():
    query, key = torch.randn(2, 1, 8, dtype=torch.float64)

    def score(query_at, key_at):
        return (rotate(query, rotations(query_at, 1, 8, query)) * rotate(key, rotations(key_at, 1, 8, key))).sum()

    torch.testing.assert_close(score(5, 2), score(13, 10))
    assert not torch.isclose(score(5, 2), score(5, 3))
