"""Two processes over gloo against one. They add in another order, so they agree only to within rounding."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from steerworld.core.values import leaves

import trainers
from trainers import record, train, weights

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]
SUPERVISED = ["world", "streamed", "one-row", "clone", "lora", "fsdp"]
KINDS = [
    *SUPERVISED,
    "grpo",
    "grpo-lossy",
    "steady",
    "expert-iteration",
    "refreshed",
    "ppo",
    "ppo-lossy",
    "wm-ppo",
    "wm-ppo-lossy",
    "wm-ppo-diffusion",
]


def launched(*program, launcher="torchrun"):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    options = {
        "torchrun": f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}",
        "accelerate": f"accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}",
    }
    own = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", *options[launcher].split(), *map(str, program)]
    return subprocess.Popen(command, env=os.environ | own, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finished(process):
    try:
        out, errors = process.communicate(timeout=600)
    finally:
        process.terminate()
    assert process.returncode == 0, errors[-6000:]
    return out, errors


@pytest.fixture(scope="module")
def shared(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    finished(launched(trainers.__file__, inputs, folder, *KINDS))
    return folder


def distance(ours, theirs):
    assert ours.keys() == theirs.keys()
    return float(torch.cat([(ours[key] - theirs[key]).flatten() for key in ours]).norm())


@pytest.mark.parametrize("kind", KINDS)
def test_two_processes_make_the_update_of_one(kind, shared, inputs, tmp_path):
    train(kind, inputs, tmp_path / "alone")
    # The yardstick is what one more step would change.
    unit = "steps" if kind in SUPERVISED else "iterations"
    train(kind, inputs, tmp_path / "longer", **{unit: record(tmp_path / "alone")[0][unit] + 1})
    alone = weights(tmp_path / "alone")
    assert distance(weights(shared / kind), alone) < 0.01 * distance(weights(tmp_path / "longer"), alone)
    ours, theirs = (dict(leaves(record(folder))) for folder in (shared / kind, tmp_path / "alone"))
    assert ours == {key: pytest.approx(one, 5e-3, 1e-4) if type(one) is float else one for key, one in theirs.items()}
    assert kind.endswith("lossy") == bool(ours.get((0, "errored")))
    assert kind.startswith("wm-ppo") == any(key[-1] == "advice_rows" and rows for key, rows in ours.items())


def test_a_sharded_run_is_stopped_by_its_launcher_and_resumed_by_another(inputs, tiny, tmp_path):
    command = ["-m", "steerworld", "world", "train", inputs / "logs.jsonl", "--model", tiny("llama"), "--steps", 60]
    command += ["--set", "fsdp=true", "--set", "batch_tokens=300", "--set", "history=0", "--json", "--out"]
    first, metrics = launched(*command, tmp_path / "broken"), tmp_path / "broken" / "metrics.jsonl"
    while first.poll() is None and not (metrics.exists() and metrics.read_text()):
        time.sleep(0.01)
    first.send_signal(signal.SIGTERM)
    assert "Saved" in first.communicate(timeout=120)[1] and not (tmp_path / "broken" / "model").exists()
    out, errors = finished(launched(*command, tmp_path / "broken", launcher="accelerate"))
    assert json.loads(out)["steps"] == 60 and errors.count("Resuming") == 1
    finished(launched(*command, tmp_path / "whole"))
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)


LEAVING = """
import atexit, psutil, torch
import steerworld as sw
from steerworld.training import distributed

threads = psutil.Process().num_threads
atexit.register(lambda: print(f"ended {busy - threads()};"))
with sw.distributed():
    distributed.gather([1])
    busy = threads()
"""


def test_the_threads_that_send_tensors_end_before_the_interpreter(tmp_path):
    (tmp_path / "leaving.py").write_text(LEAVING)
    ended = re.findall(r"ended (\d+);", finished(launched(tmp_path / "leaving.py"))[0])
    assert len(ended) == 2 and min(map(int, ended)) >= 2
