"""A callback that sends a run's numbers to a tracker: here a SQLite file, which many runs can share.

    python tracker.py --config=rebidet_sa3_eas:demo --workdir=runs/first
    python tracker.py --config=rebidet_sa3_eas:demo --workdir=runs/second seed=1

A callback is any function of (step, metrics), so a hosted tracker takes one line:

    callbacks=[lambda step, metrics: wandb.log(metrics, step=step)]
    callbacks=[lambda step, metrics: mlflow.log_metrics(metrics, step=step)]
"""

import argparse
import sqlite3
from contextlib import closing

import jaxrot


class Tracker:
    """Keeps one row for each run, metric and step. A run that resumes replaces the steps that it takes again."""

    def __init__(self, database: sqlite3.Connection, run: str) -> None:
        self.database, self.run = database, run
        database.execute("CREATE TABLE IF NOT EXISTS metrics (run, name, step, value, PRIMARY KEY (run, name, step))")

    def __call__(self, step: int, metrics: dict[str, float]) -> None:
        rows = [(self.run, name, step, value) for name, value in metrics.items()]
        with self.database:
            self.database.executemany("REPLACE INTO metrics VALUES (?, ?, ?, ?)", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains with a tracker, and lists the best AP50 of each run in it.")
    parser.add_argument("--config", default="rebidet_sa3_eas:demo")
    parser.add_argument("--data")
    parser.add_argument("--workdir", default="runs/tracked")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()

    with closing(sqlite3.connect("tracker.sqlite")) as database:
        jaxrot.train(args.config, args.data, args.workdir, args.overrides, callbacks=[Tracker(database, args.workdir)])
        best = database.execute("SELECT run, step, MAX(value) FROM metrics WHERE name = 'ap50' GROUP BY run")
        for run, step, ap50 in best:
            print(f"{run}: AP50 {ap50:.3f} at step {step}")


if __name__ == "__main__":
    main()
