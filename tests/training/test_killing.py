import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import killing
from trainers import record, train, weights


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["world", "grpo", "wm-ppo"])
def test_a_run_killed_at_any_moment_ends_with_the_weights_of_an_unbroken_one(kind, inputs, tmp_path):
    command = [sys.executable, killing.__file__, inputs, tmp_path, kind, "20"]
    kills = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    assert len(kills) == 20
    assert sum(one["saving"] for one in kills) >= 3 and sum(one["checkpoint"] for one in kills) >= 5
    train(kind, inputs, whole := tmp_path / "whole")
    for folder in (Path(one["folder"]) for one in kills):
        torch.testing.assert_close(weights(folder), weights(whole), atol=0, rtol=0)
        assert record(folder) == record(whole) and not list(folder.rglob(".*"))
