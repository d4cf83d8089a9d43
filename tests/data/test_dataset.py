import pickle

import numpy as np
import pytest

from lit_seq.data.dataset import TokenStore
from lit_seq.tokenization.tokenizers import EOS


@pytest.mark.parametrize("vocabulary", [9, 2**16, 2**16 + 1])
def test_lines_come_back_from_disk_padded_and_counted(vocabulary, tmp_path):
    top = vocabulary - 1
    for block in ([[2, top], []], [[top, 3, 4]]):
        TokenStore.of(block, vocabulary).append_to(tmp_path)
    store = TokenStore.open(tmp_path)
    ids, mask = store.padded(np.array([2, 1, 0]))
    assert ids.tolist() == [[top, 3, 4, EOS], [EOS] * 4, [2, top, EOS, EOS]]
    assert mask.sum(1).tolist() == [4, 1, 3]
    assert (len(store), store.counts[top], store.counts[EOS]) == (3, 2, 3)


def test_another_process_is_sent_the_place_of_the_ids_and_no_copy(tmp_path):
    TokenStore.of([[2] * 100_000], 3).append_to(tmp_path)
    sent = pickle.dumps(TokenStore.open(tmp_path))
    assert len(sent) < 1000
    assert isinstance(pickle.loads(sent).ids.base, np.memmap)
