"""The commands. Each is a thin call to the public API, which is imported only when a command runs."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import steerworld as sw
from steerworld.cli import logs, trust
from steerworld.cli import options as o
from steerworld.cli.agents import agent_app
from steerworld.cli.envs import env_app
from steerworld.cli.output import complain, print_json, report, report_demo
from steerworld.cli.playing import show_episode, typed_actions
from steerworld.cli.serving import serve
from steerworld.core.errors import Outage, SteerworldError, require
from steerworld.core.records import NoSettings

app = o.group("Turn agent trajectories into a checked text world model, and train agents inside it.")
world_app = o.group("Train and score world models.")
for _name, _commands in (("spec", logs.spec_app), ("world", world_app), ("agent", agent_app), ("env", env_app)):
    app.add_typer(_commands, name=_name)
_Role = Annotated[str | None, Option(metavar="NAME", help="Whose part it plays: environment or customer.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("steerworld"))
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    env: Annotated[str, Option("--env", metavar="ENV", help="household, shop or alfworld.")] = "household",
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new folder, runs/demo-ENV-N.")] = None,
    model: o.ModelName = None,
    lora: o.Lora = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    track: o.Track = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
) -> None:
    """Learn a world, train an agent inside it, and score it for real."""
    real = sw.make_env(env)
    recipe = sw.DemoSettings.for_env(real.name, model=model or "compact", lora_rank=lora or 0)
    settings = o.Choices(config, assignments, seed=seed).apply(recipe)
    folders = (Path("runs", f"demo-{real.name}-{number}") for number in range(1, sys.maxsize))
    out = out or next(folder for folder in folders if not folder.exists())
    with sw.tracking(*track or ()):
        summary = sw.demo(real, out, settings, overwrite=overwrite)
    (print_json if as_json else report_demo)(summary)
    complain(f"The summary, episodes and models are in {out}. Open {out / 'report.html'} in a browser.")


@app.command()
def collect(
    env: o.Env,
    out: o.EpisodeFile,
    episodes: Annotated[int | None, Option(help="How many to play; 100 by default.")] = None,
    actor: Annotated[str | None, Option(metavar="NAME", help="expert, noisy, near-miss or policy.")] = None,
    agent: Annotated[
        str | None, Option(metavar="MODEL", help=f"The agent to play, or to stray from: {o.MODEL}.")
    ] = None,
    noise: Annotated[float | None, Option(help="The share of steps at which the actor strays.")] = None,
    temperature: Annotated[float | None, Option(help="The agent's; 1 by default, and 0 is greedy.")] = None,
    thinking: o.Thinking = None,
    list_actions: o.ListActions = None,
    restrict_actions: o.RestrictActions = None,
    keep_actions: Annotated[bool | None, Option(help="Store each step's valid actions too.")] = None,
    world: o.WorldName = None,
    examples: o.Examples = None,
    spec: o.SpecFile = None,
    customer: o.Customer = None,
    steer: o.Steer = None,
    mix: o.Mix = None,
    split: o.Split = None,
    max_steps: o.MaxSteps = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
) -> None:
    """Play episodes and write them to a file."""
    choices = o.Choices(
        config,
        assignments,
        episodes=episodes,
        actor=actor,
        noise=noise,
        keep_actions=keep_actions,
        split=split,
        max_steps=max_steps,
        seed=seed,
    )
    how = choices.agent(thinking, list_actions, restrict_actions)
    source, settings = choices.environment(env, world, examples, spec, customer), choices.apply(sw.CollectSettings())
    require(noise is None or settings.actor in ("noisy", "near-miss"), "--noise needs --actor noisy or near-miss.")
    require(temperature is None or agent is not None, "--temperature is the agent's; add --agent MODEL.")
    require(how == sw.AgentSettings() or agent is not None, "Those settings are an agent's; add --agent MODEL.")
    policy = sw.load_agent(agent, how, temperature=1.0 if temperature is None else temperature) if agent else None
    report(sw.collect(o.steered(source, steer, mix), out, settings, agent=policy, overwrite=overwrite), as_json)


app.command()(serve)
app.command("import")(logs.import_logs)
for _command in (logs.split, logs.audit, logs.export):
    app.command()(_command)


@app.command()
def play(
    env: o.Env,
    world: o.WorldName = None,
    examples: o.Examples = None,
    spec: o.SpecFile = None,
    customer: o.Customer = None,
    steer: o.Steer = None,
    mix: o.Mix = None,
    task: Annotated[str | None, Option(metavar="ID", help="By default the seed picks one from the split.")] = None,
    split: Annotated[str, Option(metavar="NAME", help="The split to pick a task from.")] = "train",
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    actions: Annotated[bool, Option("--actions", help="List the valid actions, where they are known.")] = False,
    config: o.Config = None,
    assignments: o.Assignments = None,
    as_json: o.AsJson = False,
) -> None:
    """Play one episode, typed or piped, one action a line. A line `/steer DIRECTIVE` steers the next step."""
    choices = o.Choices(config, assignments)
    source = choices.environment(env, world, examples, spec, customer)
    choices.apply(NoSettings())
    episode = sw.play(
        o.steered(source, steer, mix), typed_actions(prompt=not as_json), task=task, split=split, seed=seed
    )
    show_episode(episode, as_json=as_json, list_actions=actions)


@app.command()
def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="Simulated episodes, as from `collect --world`.")],
    env: Annotated[str, Argument(metavar="ENV", help="The real environment.")],
    config: o.Config = None,
    assignments: o.Assignments = None,
    as_json: o.AsJson = False,
) -> None:
    """Replay simulated episodes for real, and list the false wins."""
    report(sw.replay(file, o.real_only(env, config, assignments)), as_json)


@app.command("report")
def write_report(
    runs: Annotated[list[Path], Argument(metavar="DIR", help="Folders of runs or demos.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Real episodes, to show beside a world's answers.")
    ] = None,
    episodes: Annotated[int, Option(help="How many of each run's to show.")] = 3,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
) -> None:
    """Write one HTML page about runs: the verdict, curves, checks and episodes."""
    report(sw.report(runs, out, data=data, episodes=episodes, overwrite=overwrite), as_json)


@world_app.command("train")
def world_train(
    files: o.Files,
    out: o.RunFolder,
    objective: Annotated[str | None, Option(metavar="NAME", help="diffusion (default) or autoregressive.")] = None,
    weights: Annotated[str | None, Option(metavar="W,W...", help="A weight for each file, such as 1,0.5.")] = None,
    hold_out: Annotated[
        list[str] | None, Option(metavar="ENV", help="Score on this environment's episodes, and do not train on them.")
    ] = None,
    spec: Annotated[Path | None, Option(metavar="FILE.yaml", help="The spec of the episodes' tools.")] = None,
    role: _Role = None,
    steerable: Annotated[bool | None, Option(help="Learn directives; by default, if the episodes have some.")] = None,
    model: o.ModelName = None,
    lora: o.Lora = None,
    steps: o.Steps = None,
    minutes: o.Minutes = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    track: o.Track = None,
    dry_run: o.DryRun = False,
    processes: o.Processes = 1,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
) -> None:
    """Train a world model on episodes."""
    choices = o.Choices(
        config,
        assignments,
        objective=objective,
        hold_out=hold_out,
        role=role,
        steerable=steerable,
        model=model,
        lora_rank=lora,
        steps=steps,
        minutes=minutes,
        seed=seed,
    )
    sources, settings = o.weighted(files, weights), choices.apply(sw.WorldSettings())
    if o.is_dry(dry_run, processes, files):
        return report(sw.estimate_memory(settings, processes=processes), as_json)
    with sw.distributed(), sw.tracking(*track or ()):
        report(sw.train_world(sources, out, settings, spec=spec, overwrite=overwrite), as_json)


@world_app.command("eval")
def world_eval(
    name: Annotated[str, Argument(metavar="MODEL", help=f"The world: {o.MODEL}.")],
    data: Annotated[list[Path], Option(metavar="FILE", help="Real episodes that it was not trained on.")],
    mistakes: Annotated[int, Option(metavar="N", help="Show up to this many wrong answers.")] = 0,
    obedience: Annotated[bool, Option("--obedience", help="Also score how well it obeys directives.")] = False,
    mauve: Annotated[str | None, Option(metavar="NAME", help="Also score MAUVE, with this model's features.")] = None,
    env: Annotated[str | None, Option("--env", metavar="ENV", help="The real environment, for --agent.")] = None,
    agent: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Play this for real and in the world; repeat it to rank agents.")
    ] = None,
    examples: o.Examples = None,
    spec: o.SpecFile = None,
    role: _Role = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    as_json: o.AsJson = False,
) -> None:
    """Score a world against real episodes: fidelity, groundedness, diversity and speed."""
    require(bool(env) == bool(agent), "--env and --agent go together; give both, or neither.")
    choices = o.Choices(config, assignments, mauve_model=mauve)
    world, checking = choices.world(name, examples), choices.table("simulator", sw.SimulatorSettings())
    if env:
        simulator = sw.Simulator(choices.real(env), world, checking, spec=spec)
        how, playing = choices.agent(None, None, None), choices.table("evaluation", sw.EvalSettings())
        agents = {one: sw.load_agent(one, how) for one in agent or ()}
    settings = choices.apply(sw.WorldEvalSettings())
    summary = sw.evaluate_world(
        world, data, mistakes=mistakes, spec=spec, role=role, obedience=obedience, settings=settings, simulator=checking
    )
    if env:
        summary["ranking"] = sw.rank_agents(agents, simulator, playing)
    report(summary if as_json else {key: one for key, one in summary.items() if key not in trust.KEYS}, as_json)
    if not as_json:
        trust.report_trust(summary)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
    try:
        app(prog_name="steerworld")
    except SteerworldError as error:
        complain(f"Error: {error}")
        sys.exit(2)
    except Outage as outage:
        complain(f"Outage: {outage}")
        sys.exit(1)
