"""A pretrained language model's network."""

from typing import Any

import torch
from torch import Tensor

from lit_seq.networks.interfaces import Backbone, Output
from lit_seq.networks.state import State
from lit_seq.pretrained.network import PretrainedNetwork, as_cache, from_cache

MOST_CONTEXT = 4096  # tokens, so that the time for a long text grows no faster than it


class PretrainedBackbone(PretrainedNetwork, Backbone):
    """A causal Hugging Face model, such as GPT-2 or Llama. `hf:NAME` makes one.

    When its context is full, it starts again from the later half, so it reads text of any length.
    """

    def input_ids(self, tokenizer: Any) -> list[int]:
        return [tokenizer.start_id, *tokenizer.theirs[1:]]

    def forward(self, x: Tensor, state: State) -> Output:
        context = min(getattr(self.model.config, "max_position_embeddings", MOST_CONTEXT), MOST_CONTEXT)
        (seen, layers), hidden = state or (x[:, :0], []), []
        while x.shape[1]:
            again = seen[:, :0]
            if seen.shape[1] == context:
                again, seen, layers = seen[:, context // 2 :], again, []
            room = context - seen.shape[1] - again.shape[1]
            ids, x, cache = torch.cat([again, x[:, :room]], 1), x[:, room:], as_cache(layers)
            hidden.append(
                self.model.base_model(ids, cache=cache, use_cache=True).last_hidden_state[:, again.shape[1] :]
            )
            seen, layers = torch.cat([seen, ids], 1), from_cache(cache)
        return Output(torch.cat(hidden, 1), (seen, layers))
