"""The two ends of a pretrained network. They hold no weights: they only lead to the model's own."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_seq.kernels.cross_entropy import cross_entropy, log_softmax_, logits_of
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head


class Renumbering(Embeddings):
    """Hands on the model's own ids in the place of vectors, since each family scales and places those in its way."""

    def __init__(self, theirs: Sequence[int]) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.tensor(theirs), persistent=False)

    def of_source(self, ids: Tensor) -> Tensor:
        return self.ids[ids]

    of_target = of_source


class OutputLayer(Head):
    """The model's softmax, through our kernel that never holds all the logits."""

    def __init__(self, theirs: Sequence[int]) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.tensor(theirs), persistent=False)
        self.moved = nn.Buffer((self.ids != torch.arange(len(theirs))).nonzero()[:, 0], persistent=False)
        self.no_bias = nn.Buffer(torch.zeros(len(theirs)), persistent=False)

    def follow(self, network: nn.Module) -> "OutputLayer":
        """Use the weights of `network.model`, without becoming a second owner of them."""
        vars(self)["_network"] = network
        return self

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        """The network has made all there is."""

    def _weight_and_bias(self) -> tuple[Tensor, Tensor]:
        model = vars(self)["_network"].model
        layer = model.get_output_embeddings()
        bias = getattr(model, "final_logits_bias", layer.bias)
        weight = layer.weight
        if model.config.model_type == "marian" and weight.requires_grad and torch.is_grad_enabled():
            # Its decoder starts from the vector of padding, which Marian itself and CTranslate2 take to be zero.
            weight, padding = weight.view_as(weight), self.ids.new_tensor([model.config.pad_token_id])
            weight.register_hook(lambda gradient: gradient.index_fill(0, padding, 0))
        return weight, self.no_bias if bias is None else bias.flatten()

    def _scaled(self, hidden: Tensor) -> Tensor:
        """Apply the scale that Cohere and Granite put on their logits. They have no bias."""
        config = vars(self)["_network"].model.config
        scale = getattr(config, "logit_scale", None) or 1
        if config.model_type.startswith("granite"):
            scale = 1 / getattr(config, "logits_scaling", 1)
        return hidden if scale == 1 else hidden * scale

    @property
    def _cap(self) -> float | None:
        """Gemma 2's soft cap on the logits. The kernel has none, so a model with one takes the plain formulas."""
        return getattr(vars(self)["_network"].model.config, "final_logit_softcapping", None)

    def log_probs(self, hidden: Tensor) -> Tensor:
        logits = logits_of(self._scaled(hidden), *self._weight_and_bias())
        if cap := self._cap:
            logits = cap * torch.tanh(logits / cap)
        logits[:, self.moved] = logits[:, self.ids[self.moved]]
        return log_softmax_(logits)

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        if self._cap:
            return super().loss(hidden, targets, weights, smoothing)
        return cross_entropy(self._scaled(hidden), *self._weight_and_bias(), self.ids[targets], weights, smoothing)[:2]

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, rival: Tensor, agreement: float
    ) -> tuple[Tensor, Tensor]:
        if self._cap:
            return super().paired_loss(hidden, targets, weights, smoothing, rival, agreement)
        weight, bias = self._weight_and_bias()
        hidden, rival = self._scaled(hidden), self._scaled(rival)
        return cross_entropy(hidden, weight, bias, self.ids[targets], weights, smoothing, rival, agreement)[::2]
