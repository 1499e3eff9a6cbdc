import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import steerworld as sw
from steerworld.agent.rollout import run_episodes

from helpers import Script
from misbehaving import Dice

TESTS = Path(__file__).parents[1]
OBLIGING = f"{TESTS / 'misbehaving.py'}:Obliging"


@pytest.fixture
def pool():
    made = []
    yield lambda **options: made.append(sw.make_env(OBLIGING, **{"workers": 2} | options)) or made[-1]
    for env in made:
        env.close()


def begin(env, count=2):
    return [session for session, _ in env.reset([env.task("a")] * count, range(count))]


def say(env, sessions, *actions):
    return [answer.observation or answer.error for answer in env.step(sessions, actions)]


def gone(pids):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    for _ in range(200):
        if not any(map(lives, pids)):
            return True
        time.sleep(0.05)
    return False


def test_workers_give_the_same_episodes_as_the_class_itself():
    pooled = sw.make_env(f"{TESTS / 'misbehaving.py'}:Dice", workers=2)
    played = [list(run_episodes(env, env.expert(), [(env.task(n), 7) for n in "0123"])) for env in (pooled, Dice())]
    assert [(e.task, e.steps) for e in played[0]] == [(e.task, e.steps) for e in played[1]]
    assert pooled.name == "Dice"
    assert {one["result"] for one in sw.check_env(pooled)["checks"].values()} == {"pass", "untested"}
    pooled.close()


@pytest.mark.parametrize(
    ("action", "options", "cause"),
    [
        ("hang", {"timeout": 1}, "no answer within env.timeout of 1 seconds"),
        ("exit", {}, "it crashed, after printing: noise"),
        ("hoard 300", {"memory": 200}, "past env.memory of 200"),
    ],
)
def test_a_lost_worker_takes_only_its_own_episodes_and_is_replaced(pool, action, options, cause):
    env = pool(**options)
    sessions = begin(env, 4)
    pids = say(env, sessions, *["pid"] * 4)
    answers = env.step(sessions, [action, "x", "y", "z"])
    assert [one.outcome for one in answers] == ["errored", None, "errored", None]
    assert cause in answers[0].error and answers[0].observation == "" and answers[3].observation == "pid z"
    assert gone([int(pids[0])])
    env.release(sessions)
    assert len({*say(env, begin(env), "pid", "pid"), *pids}) == 3


def test_the_time_limit_is_for_each_step_and_not_for_the_batch(pool):
    env = pool(workers=1, timeout=1.5)
    assert say(env, begin(env, 5), *["nap"] * 5) == ["nap"] * 5


def test_an_exception_ends_one_episode_and_a_mistake_is_raised(pool):
    env = pool(workers=1)
    crashed, pid = say(env, begin(env), "raise", "pid")
    assert "KeyError: 'boom'" in crashed and "misbehaving.py, line" in crashed and pid.isdigit()
    assert say(env, begin(env, 1), "pid") != [pid]
    with pytest.raises(sw.SteerworldError, match="No such task"):
        env.task("c")


def test_a_worker_near_its_memory_finishes_its_episodes_and_then_goes(pool):
    env = pool(workers=1, memory=400)
    old = begin(env, 1)
    [pid] = say(env, old, "pid")
    say(env, old, "hoard 310")
    new = begin(env, 1)
    assert say(env, old + new, "pid", "pid").count(pid) == 1
    env.release(old)
    begin(env, 1)
    assert gone([int(pid)])


def test_a_run_goes_on_past_crashes_and_counts_them(pool, tmp_path):
    class Crasher(sw.Actor):
        def act(self, views):
            return [sw.Action(text="exit" if view.seed % 5 == 0 else "x") for view in views]

    found = sw.collect(pool(), tmp_path / "a", sw.CollectSettings(episodes=12, max_steps=1, batch=2), agent=Crasher())
    assert found["errored"] > 0 and found["episodes"] > 0 and found["errored"] + found["episodes"] == 12


@pytest.mark.parametrize("whom", ["worker", "guard"])
def test_a_kill_between_steps_is_an_outage_and_never_an_observation(pool, whom):
    env = pool(workers=1)
    sessions = begin(env, 1)
    worker = psutil.Process(int(say(env, sessions, "pid")[0]))
    (worker if whom == "worker" else worker.parent()).kill()
    assert gone([worker.pid])
    assert "killed by signal 9" in env.step(sessions, ["x"])[0].error
    [episode] = run_episodes(env, Script("x"), [(env.task("b"), 0)], max_steps=1)
    assert episode.outcome == "truncated"


def test_closing_lets_the_environment_close_and_ends_what_it_started(pool, tmp_path):
    env = pool(workers=1, farewell=str(tmp_path / "note"))
    pids = say(env, begin(env), "pid", "spawn")
    env.close()
    assert gone(list(map(int, pids))) and (tmp_path / "note").read_text() == "closed"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_outlives_the_parent_even_while_a_worker_hangs(how, tmp_path):
    program = (
        "import signal, steerworld as sw; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"for answer in sw.play(sw.make_env({OBLIGING!r}, workers=1), ['spawn', 'hang']): print(flush=True)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline(), parent.stdout.readline()
        family = [one.pid for one in psutil.Process(parent.pid).children(recursive=True)]
        time.sleep(0.2)
        parent.send_signal(how)
    assert len(family) == 3 and gone(family) and not list(tmp_path.glob("steerworld-*"))


def test_what_cannot_start_says_why(tmp_path):
    (tmp_path / "bad.py").write_text("raise RuntimeError('no licence')")
    with pytest.raises(sw.SteerworldError, match="RuntimeError: no licence"):
        sw.make_env(f"{tmp_path}/bad.py:Env", workers=1)
    with pytest.raises(sw.SteerworldError, match="Cannot run /no/python"):
        sw.make_env(OBLIGING, python="/no/python")


def test_what_is_missing_comes_with_the_command_that_installs_it(monkeypatch, tmp_path):
    monkeypatch.setenv("STEERWORLD_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(sw.SteerworldError, match="steerworld env install appworld"):
        sw.make_env("appworld-code")
    with pytest.raises(sw.SteerworldError, match="apt install default-jre-headless"):
        sw.make_env("scienceworld", python=sys.executable)
