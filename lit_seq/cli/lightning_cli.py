"""LightningCLI, with a run folder, recipes, checkpoints that describe themselves, and one output file for `predict`."""

import argparse
import contextlib
import copy
import inspect
import json
import pydoc
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jsonargparse
import torch
import yaml
from jsonargparse import _actions, _typehints
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import ProgressBar, Timer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import lit_seq
from lit_seq.cli.settings import ConfigSources, as_flag, as_list, recorded_config, with_tokenizers_of
from lit_seq.cli.streams import choose_format, line_writer
from lit_seq.cli.user_imports import user_modules
from lit_seq.data.datamodule import TextDataModule
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.errors import UserError, causes, require
from lit_seq.kernels.dispatch import has_fast_bfloat16
from lit_seq.outputs import Name
from lit_seq.part import Part, find_class, is_public
from lit_seq.ranks import gather, max_over_ranks
from lit_seq.tasks.restoring import check_resume, refuse_other_initialisation, take_weights
from lit_seq.tasks.task import Task
from lit_seq.training.fine_tuning import inherit, start_fine_tuning
from lit_seq.training.progress import Progress
from lit_seq.training.run_folder import RunFolder
from lit_seq.training.trainer_settings import (
    ScriptLauncher,
    as_duration,
    check_strategy,
    check_trainer,
    fastest_precision,
    unpickle_first,
)

_NO_RECIPE = "Both a model and a DataModule are needed. Start from a recipe with --config."
_COUNT_OR_SHARE = re.compile(r"trainer\.(limit_\w+|overfit)_batches")
_NOISE = ("Does not validate", "Errors:", "Expected a <class 'NoneType'>", "Given value", "Problem with", "Subtypes:")
_MAX_MESSAGE_LENGTH = 300


class Cli(LightningCLI):
    """Runs `fit`, `validate`, `test` or `predict`."""

    model: Task
    datamodule: TextDataModule

    def __init__(self, options: argparse.Namespace) -> None:
        for name in lit_seq.__all__:  # so that a class can be named without its module
            getattr(lit_seq, name)
        self._options = options
        self._sources = ConfigSources(options)
        self._folder: RunFolder | None = None
        try:
            super().__init__(
                Task,
                TextDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults={"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0},
                seed_everything_default=1,
                parser_kwargs={"prog": "lit-seq", "exit_on_error": False, options.command: {"exit_on_error": False}},
                args=self._sources.arguments,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except argparse.ArgumentError as error:
            raise UserError(f"{_shorten(str(error))} See `lit-seq {options.command} --help`.") from None
        except BaseException as error:
            launcher = self.trainer.strategy.launcher if hasattr(self, "trainer") else None
            while isinstance(launcher, ScriptLauncher) and launcher.procs:
                launcher.procs.pop().kill()  # or else Lightning would see them fail, and kill this rank
            for cause in causes(error):  # the parser wraps what a constructor raises
                if isinstance(cause, UserError | MisconfigurationException):
                    raise UserError(str(cause)) from None
            raise

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Build only the chosen command's parser, without the flags `weights_only` and `return_predictions`."""
        command = self._options.command
        return {command: super().subcommands()[command] | {"weights_only", "return_predictions"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The run folder.")
        parser.add_argument("--init_from", type=str | None, help="The model that `fit` fine-tunes.")
        parser.add_argument("--extend_vocabulary", type=bool, default=False, help="Give it tokens for the new text.")
        parser.add_class_arguments(RunFolder, skip={"folder"})
        for action in parser._actions:
            if _COUNT_OR_SHARE.fullmatch(action.dest):  # the parser would read 1 (batch) as 1.0 (all batches)
                action._typehint = int | float | None  # type: ignore[attr-defined]
        self._command_parser = parser

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        arguments = self._sources.arguments
        if self._sources.auto_at is not None:
            super().parse_arguments(parser, [flag for flag in arguments if not flag.startswith("--print_config")])
            arguments.insert(self._sources.auto_at, as_flag(self._auto_config(self.config.fit)))
        super().parse_arguments(parser, arguments)
        settings = self._settings = self.config[self._options.command]
        settings.ckpt_path = None  # kept in `_sources`, or its hyperparameters would override the flags
        seed = settings.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must be from 0 to {2**32 - 1}, but is {seed}.")
        require(settings.get("model") and settings.get("data"), _NO_RECIPE)

    def _auto_config(self, settings: Any) -> dict[str, Any]:
        """Return the config that `translation/auto` chooses, given the command's other parsed `settings`."""
        from lit_seq.translation.auto import announced, as_config, machine_speed, measure
        from lit_seq.translation.auto_rule import Limits, choose

        data = self._command_parser.instantiate(jsonargparse.Namespace(data=settings.data)).data
        require(isinstance(data, ParallelDataModule), "translation/auto needs a ParallelDataModule.")
        if not data.has("train"):  # an error follows later, unless the settings are only printed
            return {}
        trainer = settings.trainer
        device = _device_of(trainer.accelerator)
        precision = trainer.precision or ("bf16-mixed" if device.type == "cpu" and has_fast_bfloat16(device) else "")
        gpus = _gpus_of(trainer) if device.type == "cuda" else []
        speed = machine_speed(device, len(gpus), trainer.num_nodes, str(precision))
        seconds = Timer(as_duration("--trainer.max_time", trainer.max_time)).time_remaining()
        ranks = trainer.num_nodes * (len(gpus) or (int(trainer.devices) if str(trainer.devices).isdecimal() else 1))
        batches = max(trainer.max_steps, 0) * ranks * trainer.accumulate_grad_batches
        batch_tokens = data.batch_tokens if self._sources.names("data.batch_tokens") else None
        limits = Limits(speed, seconds, batches, max(trainer.max_epochs or 0, 0), batch_tokens)
        add_ons = [find_class(add_on["class_path"]) for add_on in as_list(settings.get("model.init_args.add_ons"))]
        return as_config(announced(choose(measure(data), limits), dict(self._sources.chosen), add_ons))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init[self._options.command].trainer
        for name in ("max_time", "val_check_interval"):
            settings[name] = as_duration(f"--trainer.{name}", settings[name])
        callbacks: list[Callback] = []
        has_bar = any(isinstance(callback, ProgressBar) for callback in as_list(settings.callbacks))
        if settings.enable_progress_bar is not False and not has_bar:
            callbacks.append(Progress())
        if self._options.command == "predict":
            callbacks.append(PredictionWriter(self._options, self._sources.inputs))
        if self._options.command == "fit":
            check_strategy(settings.strategy)  # before Lightning asks for its package or a GPU
            if settings.precision is None and not settings.plugins:
                precision = _fastest_precision(self.model, settings)
                settings.precision = self._settings.trainer.precision = precision  # also saved in config.yaml
            if not settings.fast_dev_run:
                callbacks.append(self._make_folder())
                settings.default_root_dir = settings.default_root_dir or self._sources.out
        self.trainer_defaults["callbacks"] = callbacks
        try:
            trainer = super().instantiate_trainer(**kwargs)
            if cluster := getattr(trainer.strategy, "cluster_environment", None):
                cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except (ValueError, TypeError, RuntimeError, ImportError, MisconfigurationException) as error:
            raise UserError(f"The --trainer settings cannot be used: {error}") from None
        unpickle_first(trainer, self._options.quiet_when_spawned, user_modules())
        return trainer

    def _make_folder(self) -> RunFolder:
        settings = self._settings
        require(
            settings.trainer.enable_checkpointing is not False,
            "--trainer.enable_checkpointing is off, so the run would leave no model. Remove that setting.",
        )
        self._folder = RunFolder(self._sources.out, settings.monitor, settings.keep, settings.save_every)
        config = self._command_parser.dump(settings, format="json", skip_none=False, skip_validation=True)
        self._folder.config = json.loads(config)
        del self._folder.config["ckpt_path"]
        return self._folder

    def _load_and_check(self) -> None:
        """Load any checkpoint and validate the model and the data, before other ranks are launched."""
        self.model.check_data(self.datamodule)
        if checkpoint := self._sources.checkpoint:
            self._start_from(checkpoint)
            self._sources.checkpoint = None
        self.model.connect(self.datamodule)
        cluster = getattr(self.trainer.strategy, "cluster_environment", None)
        if not (cluster and cluster.creates_processes_externally):  # external ranks rendezvous first, check later
            self.datamodule.check(self._options.command)

    def _start_from(self, checkpoint: dict[str, Any]) -> None:
        """Load a checkpoint's weights and vocabulary, to resume its run, to fine-tune, or to evaluate."""
        model = self.model
        sources = self._sources
        fine_tunes = self._options.command == "fit" and self._settings.init_from
        if fine_tunes:  # perhaps in a run that is now resumed
            inherit(model, rate=not sources.names("model.optimizer.lr"), schedule=not sources.names("model.schedule"))
        if sources.resume:
            new = self._settings.seed_everything
            old = recorded_config(checkpoint).get("seed_everything", new)
            require(old == new, f"A resumed run must keep its seed_everything, but {old} is now {new}.")
            check_resume(checkpoint, model)
        take_weights(model, checkpoint)
        self.datamodule.use(model.vocabulary)
        if not sources.resume:
            refuse_other_initialisation(checkpoint, model)
            self.datamodule.refuse_other_tokenizers()
        if fine_tunes and not sources.resume:
            if self._settings.extend_vocabulary:
                lit_seq.extend_vocabulary(model, self.datamodule)
                self.datamodule.use(model.vocabulary)
            start_fine_tuning(model)
        if self._folder:
            self._folder.config["data"] = with_tokenizers_of(model.vocabulary, self._folder.config["data"])

    def fit(self, **_: Any) -> None:
        if self._settings.extend_vocabulary:
            require(self._settings.init_from, "--extend_vocabulary needs --init_from, the model to fine-tune.")
        check_trainer(self.trainer, self.model.scores_on(self.model.check_data(self.datamodule)))
        if self._folder and self.trainer.is_global_zero:  # now, not after the data is prepared
            self._folder.check(self._sources.resume)
        self._load_and_check()
        self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self._sources.resume, weights_only=True)

    before_validate = before_test = before_predict = _load_and_check

    def predict(self, **_: Any) -> None:
        self.trainer.predict(self.model, datamodule=self.datamodule, return_predictions=False)


def _fastest_precision(task: Task, settings: Any) -> str:
    """Return the fastest precision that suits all the devices that the Trainer's `settings` choose."""
    device = _device_of(settings.accelerator)
    if device.type != "cuda":
        return fastest_precision(task, device)
    forks = re.search("fork|notebook", str(getattr(settings.strategy, "_start_method", settings.strategy)))
    return fastest_precision(task, *_gpus_of(settings), forks=bool(forks))


def _gpus_of(settings: Any) -> list[torch.device]:
    """Return the GPUs that the Trainer's `settings` choose."""
    chosen = CUDAAccelerator.parse_devices(-1 if settings.devices == "auto" else settings.devices) or ()
    return [torch.device("cuda", index) for index in chosen]


def _device_of(accelerator: Any) -> torch.device:
    """Return the device type that a Trainer's `accelerator` setting selects, or `meta` for any other name."""
    if accelerator in ("auto", "gpu", "cuda"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return torch.device("cpu" if accelerator == "cpu" else "meta")


@contextlib.contextmanager
def patched_parser(arguments: Sequence[str]) -> Iterator[None]:
    """Temporarily monkey-patch three behaviours of jsonargparse that it has no setting for, to parse `arguments`."""
    load_yaml = jsonargparse.get_loader("yaml")
    discard_arguments = _typehints.discard_prior_init_args
    help_action: Any = _actions._ActionHelpClassPath
    print_help = help_action.print_help

    def load_value(text: str) -> Any:
        """Keep `##` a string, not a YAML comment, and read `None`, which jsonargparse makes of a nested `null`."""
        if text == "None":
            return None
        return text if re.fullmatch(r"#.*", text) else load_yaml(text)

    def forget_other_class(parser: Any, before: Any, value: Any, mode: str | None = None) -> None:
        """Discard a component's `init_args` when its class changes, so that SGD does not get Muon's momentum.

        A task or a DataModule keeps the old arguments, and so does a user's subclass of the replaced class.
        """
        if mode is None and before and before["class_path"] not in (None, value["class_path"]):
            kind = pydoc.locate(value["class_path"])
            is_part = isinstance(kind, type) and issubclass(kind, Part) and not issubclass(kind, Task)
            mode = "discard" if is_part and not _extends(kind, pydoc.locate(before["class_path"])) else "keep"
        discard_arguments(parser, before, value, mode)

    def print_whole_flags(action: Any, call: Any) -> None:
        """Print `--model.network.dim`. The model's own parser knows that flag only as `--network.dim`."""
        names = (argument.partition("=")[0].removeprefix("--") for argument in arguments)
        action = copy.copy(action)
        action.dest = next((name for name in names if name.endswith(f".{action.dest}")), action.dest)
        print_help(action, call)

    help_action.print_help = print_whole_flags
    jsonargparse.set_loader("yaml", load_value, exceptions=(yaml.YAMLError,))
    _typehints.discard_prior_init_args = forget_other_class
    try:
        yield
    finally:
        jsonargparse.set_loader("yaml", load_yaml, exceptions=(yaml.YAMLError,))
        _typehints.discard_prior_init_args = discard_arguments
        help_action.print_help = print_help


def _extends(kind: Any, replaced: Any) -> bool:
    """Whether `kind` is a user's subclass of `replaced`. Built-in ones, such as `Adam` of `AdamW`, do not count."""
    return isinstance(replaced, type) and issubclass(kind, replaced) and not is_public(kind)


def _shorten(message: str) -> str:
    """Reduce jsonargparse's nested error message, which lists every type that it tried, to the setting and cause."""
    if "required" in message and re.search(r"\b(fit|validate|test|predict)\.(data|model)\b", message):
        return _NO_RECIPE
    setting = ".".join(dict.fromkeys(re.findall(r'Parser key "([^"]+)"', message)))
    lines = (line.strip(" -") for line in re.sub(r'Parser key "[^"]+":', "", message).splitlines())
    text = ". ".join(dict.fromkeys(line.rstrip(".") for line in lines if line and not line.startswith(_NOISE)))
    text = re.sub(r"Expected a path but .*? invalid\. Expected a dot import path string:", "There is no class", text)
    text = re.sub(r"(?:a )?<class '(?:[\w.]+\.)?(\w+)'>", r"\1", text).replace("a typing.Literal", "one of ")
    missing = re.search(r"No module named '([\w.]+)'", message)
    advice = f" For a module of your own, pass --import {missing[1]}." if missing else ""
    if setting == "model.pacing" and (option := re.search(r"(?:Option '|arguments: --)(\w+)", message)):
        for kind in (lit_seq.SelectivePacing, lit_seq.SelfPacing, lit_seq.ConfidencePacing):
            if option[1] in inspect.signature(kind.__init__).parameters:
                advice = f" Add --model.pacing {kind.__name__} before it."
    place = f"--{setting}: " if setting else ""
    return f"{place}{text[:_MAX_MESSAGE_LENGTH]}.{advice}"


class PredictionWriter(Callback):
    """Writes predictions in input order. Batches are sharded round-robin, so rank 0 gathers one per rank at a time.

    Args:
        options: The parsed command line, whose `output` is the file to write.
        inputs: The paths of the checkpoint and the config files, which the output must not overwrite.
    """

    def __init__(self, options: argparse.Namespace, inputs: Sequence[Name | None]) -> None:
        self._output = options.output
        self._inputs = inputs
        self._format = choose_format(options.output, "text", "jsonl")
        self._open = contextlib.ExitStack()

    def on_predict_start(self, trainer: Trainer, task: Task) -> None:  # type: ignore[override]
        self._rounds_left = int(max_over_ranks(trainer.num_predict_batches[0]))
        if trainer.is_global_zero:
            inputs = [*self._inputs, *task.data.predict_files]
            writer = line_writer(self._output, self._format, *inputs, languages=task.vocabulary.languages or ())
            self._write = self._open.enter_context(writer)

    def on_predict_batch_end(self, trainer: Trainer, task: Task, outputs: Any, *_: Any) -> None:  # type: ignore[override]
        self._gather_and_write(trainer, outputs)

    def on_predict_end(self, trainer: Trainer, task: Task) -> None:  # type: ignore[override]
        while self._rounds_left:
            self._gather_and_write(trainer, [])
        self._open.close()

    def on_exception(self, trainer: Trainer, task: Task, exception: BaseException) -> None:  # type: ignore[override]
        self._open.__exit__(type(exception), exception, exception.__traceback__)  # leaves no half-written file

    def _gather_and_write(self, trainer: Trainer, outputs: Sequence[Any]) -> None:
        self._rounds_left -= 1
        results = [result for batch in gather(outputs) for result in batch]
        if self._format == "jsonl":
            results = [{"text": result} if isinstance(result, str) else result for result in results]
        if trainer.is_global_zero:
            self._write(results)
