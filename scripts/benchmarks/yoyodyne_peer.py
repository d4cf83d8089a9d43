"""yoyodyne as a contestant, on tables of lemma, form and tags."""

import json
from pathlib import Path

from corpus import read_lines
from harness import environment, run

# It asks for torchaudio and torchvision and never imports them. They would bring a CUDA build of torch.
_ITSELF = "yoyodyne==0.5.27"
_NEEDS = (
    "torch==2.13.0",
    "lightning==2.6.6",
    "jsonargparse[signatures]==4.54.0",
    "maxwell",
    "omegaconf",
    "rich",
    "wandb",
)
ARCHITECTURES = {
    "attention-lstm": "SoftAttentionLSTMModel",
    "pointer-lstm": "PointerGeneratorLSTMModel",
    "hard-attention-lstm": "HardAttentionLSTMModel",
    "transducer-lstm": "TransducerLSTMModel",
    "pointer-transformer": "PointerGeneratorRotaryTransformerModel",
}
_HIDDEN = 128  # a quarter of its default, which suits a few minutes on a CPU
_LONGEST = 40


def inflect(architecture: str, data: Path, folder: Path, budget: list[object], seed: int) -> dict[str, list[str]]:
    """Train on `data / "train.bare"`, and return the best checkpoint's forms for `valid` and `test`."""
    programs, is_lstm = environment("yoyodyne", *_NEEDS, alone=_ITSELF), architecture.endswith("lstm")
    hidden = _HIDDEN if is_lstm else 2 * _HIDDEN
    encoder = {
        "class_path": f"yoyodyne.models.modules.{'LSTM' if is_lstm else 'RotaryTransformer'}Encoder",
        "init_args": {"hidden_size": hidden, "layers": 1 if is_lstm else 2},
    }
    model = {"source_encoder": encoder, "features_encoder": True, "decoder_hidden_size": hidden}
    model |= {"decoder_layers": 1 if is_lstm else 2}
    if architecture.startswith("transducer"):  # its time for aligning is not counted
        model["sed_path"] = str(folder / "alignment")
        run(
            [programs / "maxwell-train", "--train", data / "train.bare", "--output", model["sed_path"], "--epochs", 2],
            folder / "align.log",
        )
    files = {"train": str(data / "train.bare"), "val": str(data / "valid.bare"), "model_dir": str(folder)}
    config = {
        "seed_everything": seed,
        "model": {"class_path": f"yoyodyne.models.{ARCHITECTURES[architecture]}", "init_args": model},
        "data": files | {"features_col": 3} | {f"max_{side}_length": _LONGEST for side in ("source", "target")},
        "checkpoint": {"dirpath": str(folder), "filename": "best", "monitor": "val_accuracy", "mode": "max"},
        "trainer": {"accelerator": "cpu", "enable_progress_bar": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    program, offline = [programs / "yoyodyne"], {"WANDB_MODE": "disabled"}
    run([*program, "fit", "--config", folder / "config.yaml", *budget], folder / "log.txt", offline)
    for split in ("valid", "test"):
        flags = [f"--data.predict={data / f'{split}.bare'}", f"--prediction.path={folder / split}", "--data.train=null"]
        command = [*program, "predict", "--config", folder / "config.yaml", "--ckpt_path", folder / "best.ckpt", *flags]
        run(command, folder / "predict.log", offline)
    return {split: read_lines(folder, split) for split in ("valid", "test")}
