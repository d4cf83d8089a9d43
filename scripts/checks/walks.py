"""Count the files of lit_seq in which a function runs on the way of a pair, of a line, and of `fit`'s flags.

    python scripts/checks/walks.py

To count another tree, put it on PYTHONPATH. Importing a module does not count, and neither does building the objects
that a walk starts from or hands over: the DataModule of the pair, and the model and the data that the flags describe.
"""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

import lightning

import lit_seq
from lit_seq.cli.main import run

PACKAGE = Path(lit_seq.__file__).parent


class Arrived(BaseException):
    pass


@contextlib.contextmanager
def traced(name):
    """Print the files whose functions run in the block, for the flags less those that build the model and the data."""
    files, building = set(), []

    def profile(frame, event, _):
        if event == "return" and building and building[-1] is frame:
            building.pop()
        if event != "call" or building or not frame.f_code.co_filename.startswith(str(PACKAGE)):
            return
        is_built = isinstance(frame.f_locals.get("self"), lit_seq.Part | lit_seq.TextDataModule)
        if name == "flags" and is_built and frame.f_code.co_name == "__init__":
            building.append(frame)
        else:
            files.add(Path(frame.f_code.co_filename).relative_to(PACKAGE).as_posix())

    sys.setprofile(profile)
    try:
        yield
    except Arrived:
        pass
    finally:
        sys.setprofile(None)
    files -= {"__init__.py"}
    print(f"{name}: {len(files)} files: {', '.join(sorted(files))}")


def arrive(*_, **__):
    raise Arrived


def main():
    for module in pkgutil.walk_packages(lit_seq.__path__, "lit_seq."):
        if module.name != "lit_seq.__main__":
            importlib.import_module(module.name)
    for split, count in (("train", 400), ("valid", 5)):
        Path(f"{split}.de").write_text("".join(f"Der Hund Nummer {n} schläft.\n" for n in range(count)), "utf-8")
        Path(f"{split}.en").write_text("".join(f"Dog number {n} sleeps.\n" for n in range(count)), "utf-8")

    data = lit_seq.ParallelDataModule("train", "valid", source="de", target="en", threads=1)
    with traced("pair"):
        list(data.train_dataloader())

    os.environ["LIT_SEQ_CACHE"] = "second-cache"
    data = lit_seq.ParallelDataModule("train", "valid", source="de", target="en", threads=1)

    def augmented_epoch(*_):
        with traced("what a Translator's epoch runs, augmentation included"):
            list(data.train_dataloader())
        raise Arrived

    callback = lightning.pytorch.callbacks.LambdaCallback(on_train_start=augmented_epoch)
    trainer = lightning.Trainer(max_steps=1, devices=1, logger=False, enable_checkpointing=False, callbacks=callback)
    model = lit_seq.Translator(head_start=False)
    with contextlib.suppress(Arrived):
        trainer.fit(model, data)
    with traced("line"):
        model.translate(["Der Hund schläft."])

    construct = lightning.Trainer.__init__
    lightning.Trainer.__init__ = functools.wraps(construct)(lambda *args, **kwargs: arrive())
    flags = "--config translation/tiny --data.train train --data.source de --data.target en --out run"
    sys.argv = ["lit-seq"]
    with traced("flags"):
        run(["fit", *flags.split()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LIT_SEQ_CACHE"] = "cache"
        main()
