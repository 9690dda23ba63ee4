"""`--minutes`, on a clock that only the work moves."""

import functools
import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

import jaxrot.cli.train
from data_pipeline.dataset import Dataset, Scene
from data_pipeline.labels.objects import NO_OBJECTS
from jaxrot.config.loading import load_config
from jaxrot.devices.mesh import data_mesh
from jaxrot.inference.detector import Detector
from jaxrot.inference.network import Network
from jaxrot.inference.windows import window_shapes
from jaxrot.training import budget, rehearsal
from jaxrot.training.compiled_step import CompiledStep
from jaxrot.training.validation import Validator
from tests.inference.planted import make_config
from tests.inference.predicting import save
from tests.training import stand_in
from tests.training.comparing import assert_same_run


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in (jaxrot.cli.train, budget, rehearsal):
        monkeypatch.setattr(module, "time", clock)
    return clock


def fit(clock, minutes, costs, *, compiling=100, evaluating=120):
    """The steps that fit, of those whose seconds are `costs`, and the minutes that the command then takes."""

    class Step:
        mesh = data_mesh()

        def compile(self, state, batch):
            clock.now += compiling

        def __call__(self, state, batch, step_clock, signal):
            clock.now += next(costs)
            return state, SimpleNamespace(signal=signal)

    limit = budget.Budget(60 * minutes, clock.now, lambda *_: lambda start, steps: evaluating)
    steps = limit.fit_steps(Step(), {"params": {}, "batch_stats": {}}, itertools.repeat(()), 0, 0.1)
    return steps, (clock.now + sum(itertools.islice(costs, steps)) + evaluating) / 60


@pytest.mark.parametrize(
    ("first", "usual", "trial"),
    [
        ([], [0.2], 10),
        ([5, 3, 1, 0.5], [0.2], 12),
        ([0.2] * 30 + [25], [0.2], 32),
        ([], [0.1] * 6 + [0.2] * 3 + [1.5], 35),
        ([40], [25], 115),
    ],
    ids=["steady", "slow at first", "a stall", "uneven", "very slow"],
)
def test_the_command_ends_in_time_after_a_short_trial(clock, first, usual, trial):
    _, minutes = fit(clock, 10, itertools.chain(first, np.random.default_rng(0).choice(usual, 9999)))
    assert minutes == pytest.approx(10, rel=0.15) and clock.now - 100 <= trial


def test_too_few_minutes_say_so_and_still_train(clock, caplog):
    steps, minutes = fit(clock, 2, itertools.repeat(0.5))
    assert (
        steps == 24
        and "2 minutes are too few" in caplog.text
        and "about 04:01" in caplog.text
        and 60 * minutes == pytest.approx(241, abs=3)
    )


def test_every_host_takes_the_steps_of_the_slowest(clock, monkeypatch):
    monkeypatch.setattr(budget, "on_every_host", lambda work: [work(), 77])
    assert fit(clock, 10, itertools.repeat(0.5))[0] == 77


def test_timed_steps_are_kept_give_the_untimed_run_and_grow_only_with_more_minutes(
    train, clock, monkeypatch, workdir, unbroken
):
    run, programs = CompiledStep.__call__, functools.cache(lambda mesh: jit(steps[0], mesh))
    jit, steps = stand_in.TrainStep.jit, []

    def step(*arguments):
        clock.now += cost
        return run(*arguments)

    def command(minutes, **more):
        began = clock.now
        return train(workdir, f"--minutes={minutes}", **more).stderr, (clock.now - began) / 60

    monkeypatch.setattr(CompiledStep, "__call__", step)
    monkeypatch.setattr(stand_in.TrainStep, "jit", lambda self, mesh: steps.append(self) or programs(mesh))
    cost = 7.0  # so that 12 steps fit after the trial's 4
    command(2, mishaps="SIGTERM@6")
    assert workdir.steps() == [4, 7] and len(steps) == 1  # The trial's program is the run's.
    cost = 14.0
    assert "Timing" not in command(2)[0]
    assert_same_run(workdir, unbroken)
    assert "has finished its 12 steps" in command(1)[0]
    message, minutes = command(2.5)
    assert "Extending the run from 12" in message and minutes == pytest.approx(2.5, rel=0.15)
    assert "has finished" in command(2.5)[0]


@pytest.mark.parametrize(
    ("overrides", "steps", "minutes"),
    [
        (["train.minutes=5"], None, 5),
        (["train.steps=7", "train.minutes=5"], None, 5),
        (["train.minutes=5", "train.steps=7"], 7, 5),
        (["train.minutes=5", "train.epochs=2"], None, None),
        (["train.minutes=None"], 1000, None),
    ],
)
def test_the_last_word_on_a_runs_length_counts(overrides, steps, minutes):
    train = load_config("redet:demo", overrides)[0].train
    assert (train.steps, train.minutes) == (steps, minutes)


class Sluggard(Network):
    """Finds nothing, takes its time over that, and says that it is full."""

    def __init__(self, config, clock):
        super().__init__(window_shapes(config))
        self.clock, self.compiled, self.capped = clock, set(), True

    def with_variables(self, variables):
        return self

    def program(self, shape, room):
        self.clock.now += 30 * ((shape, room) not in self.compiled)
        self.compiled.add((shape, room))

        def run(images, extents):
            self.clock.now += math.prod(shape) / 128**2
            return np.zeros((1, 0, 5)), *[np.zeros((1, 0), kind) for kind in (float, int, bool)], [self.capped]

        return run


@pytest.mark.parametrize(
    ("sizes", "keys"),
    [
        ([(100, 100)], {}),
        ([(150, 260), (300, 200), (90, 90)] * 8, {"predict__window": 192, "predict__views": "turns"}),
        ([(1200, 900)], {}),
    ],
    ids=["one tile", "many scenes", "one mosaic"],
)
def test_a_rehearsal_foretells_the_evaluation_and_costs_little(clock, tmp_path, workdir, sizes, keys):
    noise = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8)
    images = {(w, h): save(tmp_path / f"{w}.bmp", noise[:h, :w]) for w, h in set(sizes)}
    scenes = [Scene(str(k), images[size], *size, NO_OBJECTS) for k, size in enumerate(sizes)]
    config = make_config(train__validate_every=10, **keys)
    validator, network = Validator(config, Dataset(tmp_path, (), "", {"val": scenes}), workdir), Sluggard(config, clock)
    validator._detector = detector = Detector(config, None, network=network)
    seconds = validator.rehearse({}, allowance=5)
    spent, clock.now, network.capped = clock.now - 30 * len(network.compiled), 0, False

    list(detector.predict_each([scene.image for scene in scenes]))
    reserve = 15  # towards a program with more room
    assert clock.now <= seconds(0, 10) - reserve < 1.25 * clock.now and spent < max(clock.now / 5, 3)
    assert seconds(15, 41) - reserve == pytest.approx(4 * (seconds(0, 10) - reserve))  # at steps 20, 30 and 40 too


def test_a_rehearsal_counts_only_a_scenes_area(clock, tmp_path):
    image = save(tmp_path / "a.bmp", np.random.default_rng(0).integers(0, 256, (128, 368, 3), np.uint8))
    scene, config = Scene("a", image, 368, 128, NO_OBJECTS), make_config()
    detector = Detector(config, None, network=Sluggard(config, clock))
    halved = replace(scene, area=shapely.box(0, 0, 100, 128))
    assert [rehearsal.rehearse(detector, [each], 9).seconds for each in (scene, halved)] == [4, 2]
