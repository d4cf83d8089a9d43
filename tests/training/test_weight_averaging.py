import torch

import lit_seq
from tests import toys


def test_a_moving_average_keeps_less_at_first_and_then_its_decay():
    model, seen = toys.language_model(), []
    model.on_train_batch_end = lambda *_: seen.append(model.head.bias.detach().clone())
    callbacks = [lit_seq.MovingAverage(decay=0.3)]
    trainer = toys.trainer(max_steps=5, callbacks=callbacks, limit_val_batches=0, enable_checkpointing=False)
    trainer.fit(model, toys.text_data())
    average, *later = seen
    for kept, weights in zip([2 / 11, 3 / 12, 0.3, 0.3], later, strict=True):
        average = kept * average + (1 - kept) * weights
    torch.testing.assert_close(model.head.bias, average)
