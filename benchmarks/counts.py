"""How well score cuts count: they are chosen on some scenes of a split, and the objects are counted on the others.

python -m benchmarks.counts --workdir=DIR [--data=DIR]

It reads the result files of the model's last evaluation, and runs no network. Counts leave out difficult objects and
the detections on them, as AP does.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_pipeline.dataset import open_dataset
from data_pipeline.labels.objects import NO_OBJECTS
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.labels import label_options
from jaxrot.evaluation.counting import choose_cuts
from jaxrot.evaluation.matching import Matches, match
from jaxrot.evaluation.protocols import IOU_THRESHOLDS, find_protocol
from jaxrot.evaluation.result_files import find_result_files, read_results
from jaxrot.inference.cuts import DEFAULT_MIN_SCORE
from jaxrot.reports.table import markdown_table

FOLDS = 5
TOLERANCE = 0.1
_KEY = f"""Under each rule: the median error of one half's count at cuts from the other half, and how often it is within
{TOLERANCE:.0%}. Summed: each of {FOLDS} parts is counted at cuts from the others.
Chance errors cancel there, and bias stays."""


class Split:
    """The detections that are right or wrong, best first, and each scene's number of objects [S, C]."""

    def __init__(self, matches: Matches, scenes: int, classes: int):
        hits, false = matches.outcomes(IOU_THRESHOLDS[0])
        fields = (matches.scores, matches.labels, matches.scenes, hits)
        self.scores, self.labels, self.scenes, self.hits = (field[hits | false] for field in fields)
        self.objects = np.zeros((scenes, classes), int)
        np.add.at(self.objects, (matches.truth_scenes, matches.truth_labels), ~matches.ignored)

    def counts(self, scenes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """[C], on the scenes of a mask [S]."""
        return np.bincount(self.labels[scenes[self.scenes] & (self.scores >= cuts[self.labels])], minlength=len(cuts))

    def stored(self, scenes: np.ndarray) -> np.ndarray:
        rows = scenes[self.scenes]
        return choose_cuts(self.scores[rows], self.labels[rows], self.objects[scenes].sum(0))

    def fixed(self, scenes: np.ndarray) -> np.ndarray:
        return np.full(self.objects.shape[1], DEFAULT_MIN_SCORE)

    def best_f1(self, scenes: np.ndarray) -> np.ndarray:
        cuts = self.fixed(scenes)
        for label, objects in enumerate(self.objects[scenes].sum(0)):
            rows = np.flatnonzero(scenes[self.scenes] & (self.labels == label))
            if self.hits[rows].any():
                f1 = np.cumsum(self.hits[rows]) / (objects + np.arange(1, len(rows) + 1))
                cuts[label] = self.scores[rows[f1.argmax()]]
        return cuts


def read_split(workdir: Workdir, data: Path, name: str | None) -> tuple[Split, list[str]]:
    config = workdir.read_config()
    name, classes = name or config.data.eval_split, list(config.data.classes)
    dataset = open_dataset(data, [name], classes, label_options(config), workdir.trained_on())
    scenes = dataset.splits[name]
    task, files = find_result_files(workdir.path / f"detections-{name}", classes)
    found, _ = read_results({classes.index(each): path for each, path in files.items()}, task, scenes)
    protocol = find_protocol(config.data.protocol or dataset.protocol)
    matches = match([scene.objects or NO_OBJECTS for scene in scenes], found, classes, protocol, task == 2)
    return Split(matches, len(scenes), len(classes)), classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workdir", type=Workdir, required=True)
    parser.add_argument("--data", type=Path, help="(default: the run's own)")
    parser.add_argument("--split")
    parser.add_argument("--least", type=int, default=40, help="a class is listed if it has more objects than this")
    parser.add_argument("--draws", type=int, default=20, help="how often the scenes are dealt out")
    args = parser.parse_args()

    split, classes = read_split(args.workdir, args.data or args.workdir.data(), args.split)
    rng, objects = np.random.default_rng(0), split.objects.sum(0)
    deals = [rng.permutation(len(split.objects)) for _ in range(args.draws)]
    rules = {"stored cuts": split.stored, "best F1": split.best_f1, f"{DEFAULT_MIN_SCORE} for all": split.fixed}

    def error(rule: Callable[[np.ndarray], np.ndarray], tested: np.ndarray) -> np.ndarray:
        truth = split.objects[tested].sum(0)
        return np.abs(split.counts(tested, rule(~tested)) / np.where(truth, truth, np.nan) - 1)

    halves = [deal % 2 == half for deal in deals for half in range(2)]
    errors = np.array([[error(rule, half) for half in halves] for rule in rules.values()])  # [rules, halves, C]
    folds = [[deal % FOLDS == k for k in range(FOLDS)] for deal in deals]
    totals = np.median([sum(split.counts(fold, split.stored(~fold)) for fold in own) for own in folds], axis=0)
    rows = []
    for label in np.flatnonzero(objects > args.least):
        own, by_scene = errors[:, np.isfinite(errors[0, :, label]), label], split.objects[:, label]
        facts = f"{objects[label]:,}", np.count_nonzero(by_scene), f"{by_scene.max() / objects[label]:.0%}"
        cells = (f"{np.median(each):.0%} ({np.mean(each <= TOLERANCE):.0%})" for each in own)
        rows.append(
            (classes[label], *facts, *cells, f"{totals[label]:,.0f} ({totals[label] / objects[label] - 1:+.0%})")
        )
    print(f"{len(split.objects)} scenes, dealt out {args.draws} times.\n{_KEY}\n")
    print(markdown_table(["Class", "Objects", "Scenes", "In the fullest", *rules, "Summed"], rows))


if __name__ == "__main__":
    main()
