import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file

import steerworld as sw
from steerworld.agent.imitation import Lesson, Variety, VarietySettings, as_demonstration, shard_of
from steerworld.agent.policy import Policy
from steerworld.agent.prompts import PolicyConfig
from steerworld.core.types import View
from steerworld.envs.actors import NoisyActor
from steerworld.rl.expert_iteration import Search, Try, next_try
from steerworld.rl.repertoire import Repertoire
from steerworld.rl.tidy import tidying
from steerworld.rl.waste import stock_answers, usual_repeats, wasted_steps

from helpers import KITCHEN_WIN, TINY, Doors, Kitchen, Script, TextWorld, erring, run, truthful

WIN = [action for action, _ in KITCHEN_WIN]
FETCH, FINISH = WIN[:3], WIN[3:]
BRIEF = sw.ExpertIterationSettings(iterations=2, tasks=4, tries=2, steps=2, batch_tokens=200, max_steps=12)


def played(*actions, env=None, task="kitchen"):
    return run(env or Kitchen(), Script(*actions), [task], max_steps=len(actions))[0]


def actions_of(episode):
    return [step.action.text for step in episode.steps]


def tidied(win, env=None, replays=6, stock=()):
    job = tidying(win, replays, stock)
    try:
        script = next(job)
        while True:
            script = job.send(played(*(action.text for action in script), env=env, task=win.task.id))
    except StopIteration as done:
        return done.value


class Stairs(sw.Environment):
    """It is won by six `climb`s after a `tie`. Both get `OK.`, and so does `hum`. It has no ledger."""

    def __init__(self):
        self.steps = 0

    def task_ids(self, split):
        return ["stairs"]

    def task(self, task_id):
        return sw.Task(id=task_id, spec=sw.Spec(task="Get up."), opening="Stairs.")

    def reset(self, tasks, seeds):
        return [([], sw.Feedback(observation="Stairs.")) for _ in tasks]

    def step(self, sessions, actions):
        self.steps += len(actions)
        return [self._step(said, action) for said, action in zip(sessions, actions, strict=True)]

    def _step(self, said, action):
        said.append(action)
        won = "tie" in said and said[said.index("tie") :].count("climb") == 6
        text = "OK." if action in ("tie", "climb", "hum") else "You cannot."
        return sw.Feedback(observation=text, reward=float(won), outcome="success" if won else None)


CLIMB = ["tie", *["climb"] * 6]


def test_wasted_steps_worked_by_hand():
    episode = played("go to fridge 1", "take apple 1 from fridge 1", "go to table 1", "go to fridge 1")
    assert wasted_steps(episode) == ["", "refused", "", "repeated"]


def test_without_a_ledger_a_refusal_is_what_many_verbs_get_and_wins_do_not():
    tried = played("fly", "swim", "dig", "hum", "tie", "climb", env=Stairs(), task="stairs")
    win = played(*CLIMB, env=Stairs(), task="stairs")
    assert stock_answers([tried], [win]) == {"You cannot."} and stock_answers([tried], []) == set()
    assert wasted_steps(tried, {"You cannot."}) == ["refused"] * 3 + [""] * 3
    assert usual_repeats([win]) == 5


def test_a_step_that_met_a_directive_or_earned_something_is_not_wasted():
    episode = played("take apple 1 from fridge 1", "take apple 1 from fridge 1", "take apple 1 from fridge 1")
    first, second, third = episode.steps
    steps = (replace(first, directives=(sw.Directive(kind="error"),)), replace(second, reward=0.5), third)
    assert wasted_steps(replace(episode, steps=steps)) == ["", "", "refused"]


def test_tidying_drops_refusals_and_idle_repeats_and_keeps_the_search():
    win = played("go to table 1", "open table 1", "go to microwave 1", "go to table 1", *WIN)
    tidy, mistakes = tidied(win)
    assert actions_of(tidy) == ["go to table 1", "go to microwave 1", *WIN] and tidy.outcome == "success"
    assert mistakes == (1, 3)


def test_a_loop_back_to_what_was_overlooked_is_cut():
    win = played(*WIN[:2], "go to table 1", "go to fridge 1", "go to shelf 1", "go to fridge 1", *WIN[2:])
    assert actions_of(tidied(win).episode).count("go to fridge 1") == 2
    assert "go to shelf 1" not in actions_of(tidied(win).episode)


def test_a_win_that_needs_its_repeats_is_kept_whole():
    win = played(*CLIMB, env=Stairs(), task="stairs")
    assert tidied(win, Stairs()) == (win, ())


def test_with_no_replays_only_refusals_go():
    win = played("open table 1", "go to table 1", "go to fridge 1", "go to table 1", *WIN)
    assert actions_of(tidied(win, replays=0).episode) == actions_of(win)[1:]


def test_every_tidied_win_is_a_shorter_real_win_without_refusals():
    env = sw.make_env("household")
    wins = [one for one in run(env, erring(env), env.task_ids("train")[:60]) if one.outcome == "success"]
    cut = 0
    for win in wins:
        tidy, later = tidied(win, env).episode, iter(actions_of(win))
        again = played(*actions_of(tidy), env=env, task=win.task.id)
        assert again.outcome == "success" and all(action in later for action in actions_of(tidy))
        assert [s.observation for s in again.steps] == [s.observation for s in tidy.steps]
        assert "Nothing happens." not in [step.observation for step in tidy.steps]
        cut += len(win.steps) - len(tidy.steps)
    assert len(wins) > 20 and cut > 2 * len(wins)


def test_a_branch_leaves_before_the_first_refusal_or_takes_the_refused_action_earlier():
    lost = played(*WIN[:2], "go to table 1", "take apple 1 from fridge 1", "look")
    tries = [next_try(Try(lost.task, seed), lost, 1.0) for seed in range(60)]
    scripts = [[action.text for action in one.script] for one in tries]
    assert FETCH in scripts and {len(one) for one in scripts} == {0, 1, 2, 3}
    for one, script in zip(tries, scripts, strict=True):
        assert script == FETCH or (
            script == actions_of(lost)[: len(script)] and actions_of(lost)[len(script)] in one.avoided
        )
    assert next_try(Try(lost.task, 0), lost, 0.0) == Try(lost.task, 0, 1)


def test_the_repertoire_offers_only_what_names_things_that_were_shown():
    win = played(*WIN)
    view = View(spec=win.task.spec, opening=win.task.opening)
    assert set(Repertoire([win]).options(view, {"go to table 1"})) == {WIN[0], WIN[1], WIN[3]}
    assert set(Repertoire([win]).options(replace(view, steps=win.steps[:2]), ())) == set(WIN)


def test_a_mistake_is_read_but_not_imitated(model):
    policy, episode = Policy(model, PolicyConfig(context=2048, max_tokens=32)), as_demonstration(played("dig", *WIN))
    shard = shard_of(policy, [Lesson(episode, mistakes=(0,))], Variety([], VarietySettings(), 0, compact=False))
    example = shard.make(shard.windows[0], None)
    assert model.tokenizer.decode(example.targets) == "".join(WIN)
    assert "Nothing happens." in model.tokenizer.decode(shard.windows[0].tokens)


@pytest.fixture(scope="module")
def stubborn(tmp_path_factory):
    """An agent that tries again and again to take the apple from the closed fridge, and so never gets the apple."""
    folder = tmp_path_factory.mktemp("stubborn")
    sw.write_episodes(folder / "shown.jsonl", [played(WIN[0], *[WIN[2]] * 4), played("open fridge 1")])
    how = {"steps": 60, "batch_tokens": 300, "successes_only": False, "renumber_rate": 0, "reword_rate": 0}
    sw.clone_agent(folder / "shown.jsonl", folder / "agent", sw.CloneSettings(compact=TINY, **how))
    return folder / "agent"


def test_the_search_gets_past_where_the_policy_is_stuck(stubborn):
    policy, settings = sw.load_agent(stubborn, temperature=0.3), replace(BRIEF, tries=6, max_steps=20)
    alone = run(Kitchen(), policy, ["kitchen"] * 16, max_steps=20)
    assert not any(step.observation == KITCHEN_WIN[2][1] for one in alone for step in one.steps)
    search = Search(Kitchen(), policy, settings, [played(*WIN)], ())
    search.wins([Try(Kitchen().task("kitchen"), seed) for seed in range(16)])
    assert any(
        step.observation == KITCHEN_WIN[2][1] for one in [*search.first_tries, *search.others] for step in one.steps
    )
    following = [actions_of(one)[2] for one in search.first_tries if actions_of(one)[:2] == [WIN[0], WIN[2]]]
    assert following.count(WIN[2]) < len(following) / 2


def test_repeats_that_the_demonstrations_need_are_not_taken_for_circles(tmp_path):
    env = Stairs()
    sw.write_episodes(tmp_path / "shown.jsonl", [played(*CLIMB, env=env, task="stairs")])
    sw.clone_agent(
        tmp_path / "shown.jsonl", tmp_path / "start", sw.CloneSettings(compact=TINY, steps=30, batch_tokens=100)
    )
    env.steps, settings = 0, replace(BRIEF, patience=1, temperature=0.1)
    summary = sw.train_agent(env, tmp_path / "end", settings, init=tmp_path / "start")
    assert summary["success"] == 1 and summary["real_steps"] == env.steps == 2 * 4 * 7

    (tmp_path / "shown.jsonl").unlink()
    with pytest.warns(UserWarning, match=r"demonstrations are not at hand.*shown\.jsonl.*--demonstrations"):
        sw.train_agent(env, tmp_path / "again", settings, init=tmp_path / "end")


def guesser(folder, **changes):
    logs = [e for a in Doors.COLOURS for b in Doors.COLOURS for e in run(Doors(), Script(a, b), "012")]
    how = {"compact": TINY, "steps": 60, "batch_tokens": 400, "learning_rate": 1e-2, "successes_only": False}
    sw.clone_agent(logs, folder, sw.CloneSettings(**how | changes))
    return folder


def success(folder):
    return sw.evaluate_agent(sw.load_agent(folder, temperature=1), Doors(150))["success"]


def test_a_small_models_success_rises_and_the_best_weights_are_kept(tmp_path):
    settings = replace(BRIEF, iterations=3, tasks=30, tries=4, steps=25, keep_best=6)
    env, start = Doors(36), guesser(tmp_path / "start")
    summary = sw.train_agent(env, tmp_path / "end", settings, init=start)
    assert success(start) < 0.25 and success(tmp_path / "end") > 0.8 and summary["retried_wins"] > 0
    logged = [json.loads(line) for line in (tmp_path / "end/metrics.jsonl").read_text().splitlines()]
    assert summary["best"]["success"] == max(line["held_out_success"] for line in logged) == 1
    assert summary["real_steps"] == 2 * len(env.started)


@pytest.mark.full
def test_a_chat_models_success_rises_and_an_adapter_can_be_trained(tiny, tmp_path):
    start = guesser(tmp_path / "start", model=tiny("llama"), steps=80, batch_tokens=1500, learning_rate=5e-3)
    settings = replace(BRIEF, iterations=3, tasks=30, tries=4, steps=30, batch_tokens=1000, learning_rate=5e-3)
    sw.train_agent(Doors(30), tmp_path / "end", settings, init=start)
    assert success(tmp_path / "end") > success(start) + 0.12
    sw.train_agent(Doors(30), tmp_path / "lora", replace(settings, iterations=1, steps=2, lora_rank=2), init=start)
    [file] = (tmp_path / "lora/model").rglob("adapter_model.safetensors")
    assert any(one.any() for name, one in load_file(file).items() if "lora_B" in name)


def test_in_a_simulator_wins_are_tidied_by_replays_and_no_step_is_real(tmp_path):
    class Untouchable(Kitchen):
        def step(self, *_):
            raise AssertionError("the real environment was stepped")

        reset = step

    logs = [played("go to table 1", "go to shelf 1", *WIN), *run(Kitchen(), NoisyActor(Script(*WIN), 0), ["kitchen"])]
    how = sw.CloneSettings(compact=TINY, steps=80, batch_tokens=400, renumber_rate=0, reword_rate=0)
    sw.clone_agent(logs, tmp_path / "start", how)
    simulator = sw.Simulator(Untouchable(), TextWorld(truthful))
    summary = sw.train_agent(simulator, tmp_path / "end", replace(BRIEF, tasks=12), init=tmp_path / "start")
    assert summary["real_steps"] == 0 and summary["wins"] > 0 and summary["tidied_steps"] > 0


def test_with_no_win_the_agent_is_unchanged_and_it_says_so(stubborn, tmp_path):
    with pytest.warns(UserWarning, match="No episode was won"):
        summary = sw.train_agent(
            Kitchen(), tmp_path, replace(BRIEF, max_steps=2), init=stubborn, demonstrations=[played(*WIN)]
        )
    assert summary["updates"] == 0 and sw.load_agent(tmp_path).model.digest() == sw.load_agent(stubborn).model.digest()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (replace(BRIEF, keep_best=1), {}, "keep_best leaves none"),
        (BRIEF, {"demonstrations": [played("look")]}, "None of the demonstrations is a success"),
        (sw.PpoSettings(), {"demonstrations": [played(*WIN)]}, "Demonstrations are for expert iteration"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(stubborn, tmp_path, settings, options, message):
    with pytest.raises(sw.SteerworldError, match=message):
        sw.train_agent(Kitchen(), tmp_path / "out", settings, init=stubborn, **options)
    assert not (tmp_path / "out").exists()
