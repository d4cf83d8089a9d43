"""The translator that chooses what it learns from."""

from collections.abc import Sequence

from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head, Softmax
from lit_seq.networks.interfaces import EncoderDecoder
from lit_seq.optim.optimizers import Muon, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import default
from lit_seq.tasks.add_on import AddOn
from lit_seq.translation.selective_pacing import SelectivePacing
from lit_seq.translation.transformer import Transformer
from lit_seq.translation.translator import Translator


class SelfPacedTranslator(Translator):
    """A `Translator` that lets its confidence decide what it learns from.

    Args:
        network: The encoder-decoder. It needs dropout.
        pacing: Our `SelectivePacing`, or the published `SelfPacing`.
        add_ons: Further methods that weigh or extend the loss.
    """

    def __init__(
        self,
        network: EncoderDecoder = default(Transformer),
        *,
        pacing: AddOn = default(SelectivePacing),
        embeddings: Embeddings = default(Embeddings),
        head: Head = default(Softmax),
        add_ons: Sequence[AddOn] = (),
        label_smoothing: float = 0.1,
        optimizer: Optimizer = default(Muon),
        schedule: Schedule = default(Linear),
        valid_beam: int = 1,
        test_beam: int = 5,
        compile: bool = False,
        head_start: bool = True,
    ) -> None:
        super().__init__(
            network,
            embeddings=embeddings,
            head=head,
            add_ons=[pacing, *add_ons],
            label_smoothing=label_smoothing,
            optimizer=optimizer,
            schedule=schedule,
            valid_beam=valid_beam,
            test_beam=test_beam,
            compile=compile,
            head_start=head_start,
        )
