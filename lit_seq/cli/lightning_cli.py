"""LightningCLI, with a run folder, recipes, and checkpoints that describe themselves."""

import argparse
import json
import sys
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import lit_seq
from lit_seq.cli.imports import own_modules
from lit_seq.cli.parser_mending import NO_RECIPE, as_duration, keep_counts_whole, shorten
from lit_seq.cli.predictions import PredictionWriter
from lit_seq.cli.quiet import as_log, quieten
from lit_seq.cli.settings import gather_sources
from lit_seq.cli.stored_settings import recorded_config, stored_ranks, with_tokenizers_of
from lit_seq.data.module import TextDataModule
from lit_seq.errors import UserError, causes, require
from lit_seq.tasks.restoring import check_resume, refuse_other_start, take_weights
from lit_seq.tasks.task import Task
from lit_seq.training.fine_tuning import inherit, start_fine_tuning
from lit_seq.training.lightning_internals import ScriptLauncher, unpickle_first
from lit_seq.training.precision import fastest_precision
from lit_seq.training.progress import Progress
from lit_seq.training.run_folder import RunFolder
from lit_seq.training.trainer_checks import check_strategy, check_trainer


class _QuietWhenSpawned:
    """Ranks of `ddp_spawn` do not run `main`. They start by unpickling the launcher."""

    def __reduce__(self) -> tuple[Any, ...]:
        return quieten, ()


def _device_of(accelerator: Any) -> torch.device:
    """Return the kind of device that a Trainer's `accelerator` will mean, as far as its name tells."""
    if accelerator in ("auto", "gpu", "cuda"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return torch.device("cpu" if accelerator == "cpu" else "meta")


class Cli(LightningCLI):
    """Runs `fit`, `validate`, `test` or `predict`."""

    model: Task
    datamodule: TextDataModule

    def __init__(self, options: argparse.Namespace) -> None:
        for name in lit_seq.__all__:  # so that a class can be named without its module
            getattr(lit_seq, name)
        self._options, self._sources = options, gather_sources(options)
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
            raise UserError(f"{shorten(str(error))} See `lit-seq {options.command} --help`.") from None
        except MisconfigurationException as error:
            self._end_other_ranks()
            raise UserError(str(error)) from None
        except BaseException:
            self._end_other_ranks()
            raise

    def _end_other_ranks(self) -> None:
        """End the ranks that this one started, before Lightning sees them fail and kills this one in turn."""
        launcher = self.trainer.strategy.launcher if hasattr(self, "trainer") else None
        if isinstance(launcher, ScriptLauncher):
            while launcher.procs:
                launcher.procs.pop().kill()

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Build only the parser that is needed, and keep how a checkpoint is loaded out of it."""
        command = self._options.command
        return {command: super().subcommands()[command] | {"weights_only", "return_predictions"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The run folder.")
        parser.add_argument("--init_from", type=str | None, help="The model that `fit` fine-tunes.")
        parser.add_argument("--extend_vocabulary", type=bool, default=False, help="Give it tokens for the new text.")
        parser.add_class_arguments(RunFolder, skip={"folder"})
        keep_counts_whole(parser)
        self._command_parser = parser

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        super().parse_arguments(parser, args)
        settings = self.config[self._options.command]
        settings.ckpt_path = None  # it is in `_sources`; Lightning would let its hyperparameters override the flags
        seed = settings.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must be from 0 to {2**32 - 1}, but is {seed}.")

    def instantiate_classes(self) -> None:
        settings = self.config[self._options.command]
        require(settings.get("model") and settings.get("data"), NO_RECIPE)
        try:
            super().instantiate_classes()
        except ValueError as error:  # the parser wraps what a constructor raises
            for cause in causes(error):
                if isinstance(cause, UserError | MisconfigurationException):
                    raise UserError(str(cause)) from None
            raise

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init[self._options.command]
        if self._options.command == "fit":  # before Lightning asks for the strategy's package or a GPU
            if self._sources.resume and self._sources.checkpoint:
                restored = stored_ranks(self._sources.checkpoint, settings.trainer, self._sources.chosen)
                for name, value in restored.items():
                    settings.trainer[name] = self.config.fit.trainer[name] = value
            check_strategy(settings.trainer.strategy)
            if settings.trainer.precision is None and not settings.trainer.plugins:
                chosen = fastest_precision(self.model, _device_of(settings.trainer.accelerator))
                settings.trainer.precision = self.config.fit.trainer.precision = chosen  # which the run records
        for name in ("max_time", "val_check_interval"):
            settings.trainer[name] = as_duration(f"--trainer.{name}", settings.trainer[name])
        given = settings.trainer.callbacks or []
        ours: list[Callback] = []
        shown = any(isinstance(each, ProgressBar) for each in (given if isinstance(given, list) else [given]))
        if settings.trainer.enable_progress_bar is not False and not shown:
            ours.append(Progress())
        self._folder = None
        if self._sources.out and self._options.command == "fit" and not settings.trainer.fast_dev_run:
            require(
                settings.trainer.enable_checkpointing is not False,
                "--trainer.enable_checkpointing is off, so the run would leave no model. Remove that setting.",
            )
            self._folder = RunFolder(self._sources.out, settings.monitor, settings.keep, settings.save_every)
            ours.append(self._folder)
            kwargs["default_root_dir"] = settings.trainer.default_root_dir or self._sources.out
        if self._options.command == "predict":
            ours.append(PredictionWriter(self._options, self._sources.inputs))
        self.trainer_defaults["callbacks"] = ours
        try:
            trainer = super().instantiate_trainer(**kwargs)
            if cluster := getattr(trainer.strategy, "cluster_environment", None):
                cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except (ValueError, TypeError, RuntimeError, ImportError, MisconfigurationException) as error:
            raise UserError(f"The --trainer settings cannot be used: {error}") from None
        unpickle_first(trainer, _QuietWhenSpawned(), own_modules())
        return trainer

    def _get_ready(self) -> None:
        """Find all that can be wrong before other ranks are started."""
        self.model.check_data(self.datamodule)
        if checkpoint := self._sources.checkpoint:
            self._take_up(checkpoint)
            self._sources.checkpoint = None
        cluster = getattr(self.trainer.strategy, "cluster_environment", None)
        if not (cluster and cluster.creates_processes_externally):  # or else they meet first, and then wait for this
            self.datamodule.check(self._options.command)

    def _take_up(self, checkpoint: dict[str, Any]) -> None:
        model, settings, chosen = self.model, self.config[self._options.command], self._sources.chosen
        if fine_tunes := self._options.command == "fit" and settings.init_from:
            has_schedule = any(name.startswith("model.schedule") for name in chosen)
            inherit(model, "model.optimizer.lr" not in chosen, not has_schedule)
        if self._sources.resume:
            check_resume(checkpoint, model)
        take_weights(model, checkpoint)
        self.datamodule.use(model.vocabulary)
        if not self._sources.resume:
            refuse_other_start(checkpoint, model.describe())
            self.datamodule.refuse_other_tokenizers()
        if fine_tunes and not self._sources.resume:
            if settings.extend_vocabulary:
                lit_seq.extend_vocabulary(model, self.datamodule)
                self.datamodule.use(model.vocabulary)
            start_fine_tuning(model)
        if self._folder:
            config = self._folder.config
            config["data"] = with_tokenizers_of(model.vocabulary, config["data"])
            for name in {"optimizer", "schedule"} & config["model"]["init_args"].keys() if fine_tunes else ():
                config["model"]["init_args"][name] = getattr(model, name).describe()

    def fit(self, **_: Any) -> None:
        sys.stdout = as_log(sys.stdout)  # `fit` has no results, and Lightning's own progress bars write here
        extends, init_from = self.config.fit.extend_vocabulary, self.config.fit.init_from
        require(init_from or not extends, "--extend_vocabulary needs --init_from, the model to fine-tune.")
        check_trainer(self.trainer, self.model.scores_on(self.model.check_data(self.datamodule)))
        if self._folder:
            self._prepare_folder(self._folder)
        self._get_ready()
        self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self._sources.resume, weights_only=True)

    def _prepare_folder(self, folder: RunFolder) -> None:
        folder.config = json.loads(self._command_parser.dump(self.config.fit, format="json", skip_none=False))
        folder.config.pop("ckpt_path")
        if self._sources.resume and self._sources.checkpoint:
            old, new = (
                recorded_config(self._sources.checkpoint).get("seed_everything"),
                folder.config["seed_everything"],
            )
            require(old in (None, new), f"A resumed run must keep its seed_everything, but {old} is now {new}.")
        if self.trainer.is_global_zero:  # now, not after the data is prepared
            folder.check(self._sources.resume)

    def validate(self, verbose: bool, **_: Any) -> None:
        self._get_ready()
        self.trainer.validate(self.model, datamodule=self.datamodule, verbose=verbose)

    def test(self, verbose: bool, **_: Any) -> None:
        self._get_ready()
        self.trainer.test(self.model, datamodule=self.datamodule, verbose=verbose)

    def predict(self, **_: Any) -> None:
        self._get_ready()
        self.trainer.predict(self.model, datamodule=self.datamodule, return_predictions=False)
