"""A short run of the real training loop, with its log and checkpoint, on generated scenes held in memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.settings import Settings, with_capacity
from benchmarks.speed.networks import calibrated_variables
from benchmarks.speed.timing import Result
from data_pipeline.batch import Batch
from data_pipeline.dataset import open_dataset
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.memory import memory_batches
from data_pipeline.order import BatchOrder
from data_pipeline.tiles import plan_tiles
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.training.callbacks import reporting
from jaxrot.training.experiment import build_train_step
from jaxrot.training.trainer import train_model


def training(settings: Settings) -> Result:
    config, (steps, scenes) = settings.config(), (40, 3) if settings.small else (300, 40)
    config.data.scales = (1.0,) if settings.small else (3.0,)  # a generated scene then fills a tile
    config.train.update(steps=steps, log_every=steps // 10, learning_rate=0.005, warmup_share=0.2, warmup_start=0.05)
    with tempfile.TemporaryDirectory() as folder:
        generate_dataset(Path(folder, "data"), scenes)
        dataset, workdir = open_dataset(Path(folder, "data"), ["train"]), Workdir(Path(folder, "run"))
        tiles = plan_tiles(dataset.splits["train"], dataset.classes, tile_spec(config))

        def batches(start: int) -> Iterator[Batch]:
            order = BatchOrder(tiles, batch_size=settings.batch, seed=config.seed)
            return map(with_capacity, memory_batches(tiles, radiometry(config), order, start))

        with workdir.lock(), reporting(workdir) as report:
            train_model(
                config,
                workdir,
                build_train_step(config),
                initial_variables=lambda: calibrated_variables(config),
                batches=batches,
                tiles_per_epoch=len(tiles),
                scenes=set(),
                report=report,
            )
        first, warm, *_, last = workdir.read_log()
        saved = workdir.steps()
    rate = settings.batch * (last["step"] - warm["step"]) / (last["seconds"] - warm["seconds"])
    return {"steps": steps, "first": first["loss"], "last": last["loss"], "tiles": rate, "saved": steps in saved}
