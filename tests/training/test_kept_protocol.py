"""A run goes on under the protocol that it was scored by."""

import pytest

from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.errors import InputError
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import load_config
from jaxrot.training.experiment import open_experiment


def test_a_run_keeps_the_protocol_that_its_recipe_had_and_a_new_one_takes_redets(tmp_path):
    generate_dataset(tmp_path / "data", 3)
    workdir = Workdir(tmp_path / "run")

    def opened(*overrides):
        config, _ = load_config("rebidet_sa3_eas_hrsc:cpu", overrides)
        with open_experiment(config, tmp_path / "data", workdir, [each.split("=")[0] for each in overrides]) as run:
            return run.config

    assert opened().data.protocol == "hrsc2016-redet"
    workdir.write_config(opened("data.protocol=hrsc2016"))
    (workdir.checkpoints / "100").mkdir(parents=True)
    assert opened().data.protocol == "hrsc2016"
    with pytest.raises(InputError, match=r"data\.protocol: was 'hrsc2016'"):
        opened("data.protocol=hrsc2016-redet")
