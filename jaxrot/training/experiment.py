"""From a config and a data folder to a run: the dataset, the resolved config, the tiles and the model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from data_pipeline.areas import training_record
from data_pipeline.dataset import Dataset, open_dataset
from data_pipeline.tiles.dropped_objects import report_dropped
from jaxrot.checkpoints.exports import model_ids
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.weights.backbone import load_backbone_weights, prepare_backbone
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.labels import label_options
from jaxrot.config.parts import head_config
from jaxrot.config.tiles import tile_spec
from jaxrot.devices import hosts
from jaxrot.devices.compilation_cache import enable_compilation_cache
from jaxrot.devices.mesh import check_batch_size, to_host
from jaxrot.inference.detector import Detector
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_model, init_variables, trainable_mask
from jaxrot.outputs import Origin, Outputs
from jaxrot.training import finetune
from jaxrot.training.augmentation import Augmentation
from jaxrot.training.averaging import MovingAverage
from jaxrot.training.budget import Budget
from jaxrot.training.callbacks import Callback, reporting
from jaxrot.training.heading_classes import resolve_heading_classes
from jaxrot.training.inheritance import inherit, inherit_heading, inherit_values
from jaxrot.training.inputs import check_same_inputs, record_inputs, training_scenes
from jaxrot.training.mixing import Mixing
from jaxrot.training.optimizer import Optimizer
from jaxrot.training.preflight import ensure_data
from jaxrot.training.resolve import resolve_config
from jaxrot.training.resume import check_same_run, keep_hrsc_protocol, keep_timed_steps, keep_whole_images
from jaxrot.training.step import TrainStep
from jaxrot.training.tile_source import open_tiles
from jaxrot.training.trainer import train_model
from jaxrot.training.validation import Validator, scores


def build_train_step(config: ConfigDict) -> TrainStep:
    """The step that a resolved config describes."""
    return TrainStep(
        build_model(config),
        Augmentation.from_config(config),
        Optimizer.from_config(config.train, head_config(config).output_layers),
        partial(trainable_mask, config),
        config.train.accumulate,
        config.train.cpu_bfloat16,
        MovingAverage.from_config(config.train),
        Mixing.from_config(config.augment),
    )


def initial_variables(config: ConfigDict) -> dict:
    """A new run's variables, on the host: random ones, then what `train.init_from` or the backbone's weights hold."""
    variables = to_host(init_variables(build_model(config), jax.random.key(config.seed)))
    load = finetune.load_trained if config.train.init_from else load_backbone_weights
    return load(config, variables)


@dataclass(frozen=True)
class Run:
    """A finished run."""

    workdir: Path
    metrics: dict[str, Any] | None = field(repr=False)  # those of metrics.json; None for a split without labels
    detector: Detector = field(repr=False)  # with the last step's weights


@dataclass(frozen=True)
class Experiment:
    """A validated dataset and the config resolved on it, with the work directory locked."""

    config: ConfigDict
    dataset: Dataset
    workdir: Workdir
    by_default: bool = False  # no config was named

    def run(self, callbacks: Sequence[Callback], started: float) -> Run:
        """Trains or resumes, then evaluates. `train.minutes` count from `started`, a `time.monotonic`."""
        workdir, validator = self.workdir, Validator(self.config, self.dataset, self.workdir)
        with reporting(workdir, callbacks) as report:
            self._train(report, validator, Budget.from_config(self.config.train, started, validator.rehearse))
            # From the disk, not from memory: the figure is the one that `evaluate` will give.
            variables, step = restore_variables(workdir)
            detector = validator.detector(variables, step)
            origin = Origin("evaluate", workdir.path, model_ids(workdir, variables))
            metrics = validator.evaluate(detector, Outputs(workdir.path, origin))
            report(step, scores(metrics))
        return Run(workdir.path, metrics, detector)

    def _train(self, report: Callback, validator: Validator, budget: Budget | None) -> None:
        """Tiles the training scenes, or finds them tiled, then trains or resumes."""
        config = self.config
        train_step = build_train_step(config)

        scenes = training_scenes(config, self.dataset)
        report_dropped(scenes, tile_spec(config), config.augment.min_side)
        with hosts.first_goes_first():
            tiles = open_tiles(config, scenes)
            seen = {training_record(scene) for scene in scenes}
            if hosts.is_first():
                record_inputs(self.workdir, config, self.dataset)
                if not self.workdir.steps():
                    self.workdir.update_run(default_config=self.by_default)
        if config.train.init_from and not self.workdir.steps():
            seen |= Workdir(config.train.init_from).trained_on()

        train_model(
            config,
            self.workdir,
            train_step,
            initial_variables=partial(initial_variables, config),
            batches=tiles.batches,
            tiles_per_epoch=tiles.tiles_per_epoch,
            scenes=seen,
            report=report,
            validation=validator.plan,
            describe_tile=tiles.describe,
            budget=budget,
        )


@contextmanager
def open_experiment(
    config: ConfigDict, data: Path, workdir: Workdir, chosen: Collection[str] = (), by_default: bool = False
) -> Iterator[Experiment]:
    """Checks the data and the work directory, and holds its lock. Fine-tuning does not inherit the `chosen` keys."""
    enable_compilation_cache()
    build_box_loss(**config.loss.to_dict()).check()
    if config.train.batch_size:  # Otherwise one is chosen that suits the devices.
        check_batch_size(config.train.batch_size, config.train.accumulate, jax.device_count())
    with ExitStack() as stack:
        with hosts.first_goes_first():
            ensure_data(config, data)
            source = _source(config, workdir)
            seen = source.trained_on() if source else set()
            trained = source.read_config() if source else None
            if config.train.init_from and trained is not None:
                config = inherit_heading(config, trained, chosen)
            if source is workdir and trained is not None:
                config = keep_hrsc_protocol(keep_whole_images(config, trained), trained, "data.protocol" in chosen)
            splits = list(dict.fromkeys((*config.data.train_splits, config.data.eval_split)))
            options = label_options(config, trained if source is workdir else None)
            dataset = open_dataset(data, splits, config.data.classes, options, seen)
            if hosts.is_first():
                stack.enter_context(workdir.lock())
            config = prepare_backbone(config, trained)
            check_same_inputs(workdir, config, dataset)
        derives_scale = not config.data.scales
        asked = inherit(config, trained, chosen) if config.train.init_from and trained is not None else config
        config = resolve_config(asked, dataset, trained if source is workdir else None, cover_long=derives_scale)
        resolve_heading_classes(config.data, training_scenes(config, dataset))
        if trained is not None and source is not workdir:
            inherit_values(config, asked, trained, training_scenes(config, dataset))
        check_same_run(workdir, config)
        config = keep_timed_steps(workdir, config, "train.minutes" in chosen)
        yield Experiment(config, dataset, workdir, by_default)


def _source(config: ConfigDict, workdir: Workdir) -> Workdir | None:
    """Where the weights are that the run goes on from. With a checkpoint of its own, it needs no other file."""
    if workdir.steps():
        return workdir
    return Workdir(config.train.init_from) if config.train.init_from else None
