"""The settings of the runs in `release-0.1.0/`, which between them use every class that a checkpoint can name.

The corpus is generated. Dropout is off unless the method needs it, so that a resumed run's numbers do not depend on
how a processor draws its masks.
"""


def part(name, **arguments):
    return {"class_path": f"lit_seq.{name}", "init_args": arguments}


def _pairs(tokenizer, **settings):
    files = {"train": "train", "valid": "valid", "source": "de", "target": "en"}
    return part("ParallelDataModule", **files, tokenizer=tokenizer, **{"batch_size": 8} | settings)


def _text(tokenizer="Words", **settings):
    files = {"train": "train.de", "valid": "valid.de"}
    return part("BPTTDataModule", **files, tokenizer=part(tokenizer), batch_size=3, bptt=6, **settings)


def _run(model, data, steps=8, **trainer):
    usual = {"max_steps": steps, "val_check_interval": steps // 2, "accelerator": "cpu", "devices": 1}
    return {"model": model, "data": data, "trainer": usual | trainer}


def _language_model(network, optimizer, **settings):
    return part("LanguageModel", network=network, optimizer=optimizer, **settings)


_TRANSFORMER = {"encoder_layers": 1, "decoder_layers": 1, "heads": 2, "feed_forward": 8, "dropout_warmup": 0}
_REGULARIZED = dict.fromkeys(("input_dropout", "dropout", "output_dropout", "weight_dropout"), 0.0)
_SGD = part("SGD", lr=0.5, clip=1.0)

RUNS = {
    "translator": _run(
        part("Translator", network=part("Transformer", dim=8, dropout=0.0, **_TRANSFORMER), optimizer=_SGD),
        _pairs(part("SentencePiece", size=320)),
        steps=20,
    ),
    "self-pacing": _run(
        part(
            "SelfPacedTranslator",
            network=part("Transformer", dim=4, dropout=0.01, positions="sinusoidal", **_TRANSFORMER),
            pacing=part("SelfPacing", samples=2, exponent=0.5),
            optimizer=_SGD,
        ),
        _pairs(part("Words"), target_tokenizer=part("Words"), batching=part("Windows", batches=2)),
    ),
    "universal": _run(
        part(
            "SelfPacedTranslator",
            network=part(
                "UniversalTransformer",
                dim=4,
                encoder_depth=2,
                decoder_depth=2,
                halting=part("Halting"),
                norms=part("Norms", start="fixed"),
                heads=2,
                feed_forward=4,
                dropout=0.01,
                dropout_warmup=0,
            ),
            pacing=part("SelectivePacing", consistency=part("Consistency", start=0)),
            optimizer=part("Muon", lr=0.03),
        ),
        _pairs(part("Words"), batch_size=20),
        steps=10,
    ),
    "lstm": _run(
        _language_model(
            part("LSTM", dim=4, dropout=0.0),
            part("AdamW", lr=0.05, weight_decay=0.01),
            add_ons=[part("SyntheticGradients", hidden=4)],
            adaptations=[part("NeuralCache", size=10), part("DynamicEvaluation", lr=1e-3, length=10, batches=2)],
        ),
        _text(),
        accumulate_grad_batches=2,
        val_check_interval=6,
    ),
    "gru": _run(
        _language_model(
            part("GRU", dim=4, dropout=0.0),
            part("Adam", lr=0.05),
            schedule=part("Cosine"),
            add_ons=[part("Tagging", train="tags.conll", valid="tags.conll", batch_size=4)],
        ),
        _text("Characters"),
    ),
    "elman": _run(
        _language_model(
            part("Elman", dim=4, dropout=0.0),
            part("AdaDelta", lr=10.0),
            schedule=part("InverseSqrt", warmup_steps=2),
            add_ons=[part("OutlierExposure", text="valid.de", length=4), part("WeightPenalty", l1=1e-3, l2=1e-3)],
        ),
        _text(),
    ),
    "awd-lstm": _run(
        _language_model(
            part("AWDLSTM", dim=4, layers=2, hidden=4, **_REGULARIZED),
            part("SGD", lr=8.0, momentum=0.5),
            schedule=part("Plateau"),
        ),
        _text(),
        steps=8,
        val_check_interval=1,
        callbacks=[part("AveragedSGD", patience=0), part("GradientNorms")],
    ),
    "qrnn": _run(
        _language_model(
            part("QRNN", dim=8, layers=1, **_REGULARIZED),
            part("TorchOptimizer", path="torch.optim.RMSprop", lr=0.02),
            schedule=part("TorchSchedule", path="torch.optim.lr_scheduler.ExponentialLR", arguments={"gamma": 0.9}),
            head=part("AdaptiveSoftmax", cutoffs=[4], divisor=2.0),
        ),
        _text(),
    ),
    "relational": _run(
        _language_model(
            part("RelationalMemory", dim=4, slots=2, heads=2, head_dim=2, key_dim=2, dropout=0.0),
            _SGD,
            head=part("Softmax", tied=False),
        ),
        part(
            "LinesDataModule",
            train="train.de",
            valid="valid.de",
            batch_size=8,
            batching=part("Buckets"),
            curriculum=part("Competence", steps=6, start=0.5),
        ),
    ),
    "causal-transformer": _run(
        _language_model(
            part("CausalTransformer", dim=4, layers=1, context=8, heads=2, feed_forward=4, dropout=0.0), _SGD
        ),
        _text(),
    ),
    "averaging": _run(
        part(
            "SentenceEmbedder",
            network=part("Averaging", dim=4),
            mega_batch=3,
            anneal=0,
            optimizer=part("AdamW", lr=0.05),
        ),
        _pairs(part("CharacterNGrams", size=80)),
    ),
    "bilstm": _run(
        part("SentenceEmbedder", network=part("BiLSTM", dim=4, dropout=0.0), optimizer=_SGD), _pairs(part("Words"))
    ),
}
FLAGS = {"translator": ["--trainer.callbacks+=lit_seq.MovingAverage", "--trainer.callbacks.decay=0.9"]}

EXPORTED = _run(
    part("Translator", network=part("Transformer", dim=16, dropout=0.0, **_TRANSFORMER)),
    _pairs(part("SentencePiece", size=320), batch_size=80),
    steps=800,
)
