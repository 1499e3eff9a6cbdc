"""Turn agent trajectories into a checked text world model, and train agents inside it.

The names exported here are the public API. Every submodule is private, and so is every name with an underscore.
They are imported on first use, so that nothing loads torch before it is needed.
"""

from importlib import import_module

_EXPORTS = {
    "agent.clone": "CloneSettings clone_agent",
    "agent.grpo": "GrpoSettings",
    "agent.loading": "AgentSettings load_agent",
    "agent.lookahead": "LookaheadSettings",
    "agent.online_world": "OnlineWorldSettings",
    "agent.ppo": "PpoSettings",
    "agent.wm_ppo": "WmPpoSettings",
    "core.errors": "Outage SteerworldError",
    "core.launch": "distributed",
    "core.protocols": "Actor Environment World",
    "core.types": "Action Directive Episode Feedback Prediction Query Review Spec Step Task Tool Turn Verdict View",
    "data.episodes": "read_episodes write_episodes",
    "data.inference.inferring": "infer_spec",
    "data.logs.importing": "ImportSettings import_logs",
    "data.sources": "Source",
    "data.splits": "split_episodes",
    "envs.conformance.checker": "CheckSettings",
    "envs.installing": "install_env",
    "evaluation.auditing": "audit",
    "evaluation.fidelity": "evaluate_world",
    "evaluation.report.page": "report",
    "evaluation.success": "EvalSettings evaluate_agent",
    "evaluation.trust": "WorldEvalSettings",
    "interop.gym": "gym_env",
    "interop.serving": "serve serve_stdio",
    "interop.settings": "ServeSettings",
    "interop.trl": "TrlEnv",
    "models.compact": "CompactSettings",
    "models.remote.settings": "EndpointSettings",
    "training.progress": "quiet",
    "training.tracking": "tracking",
    "workflows.collection": "CollectSettings collect",
    "workflows.demonstration": "DemoSettings demo",
    "workflows.diagnosing": "DiagnoseSettings diagnose_agent",
    "workflows.environments": "check_env list_envs make_env write_env_spec",
    "workflows.estimating": "estimate_memory",
    "workflows.exporting": "export_corpus",
    "workflows.playing": "play",
    "workflows.ranking": "rank_agents",
    "workflows.refreshing": "RefreshSettings",
    "workflows.reinforcement": "train_agent",
    "workflows.replaying": "replay",
    "workflows.steering": "steer",
    "workflows.world_training": "train_world",
    "world.attempts": "SimulatorSettings",
    "world.customers": "load_customer",
    "world.loading": "load_world",
    "world.model": "DecodeSettings",
    "world.prompting": "PromptSettings",
    "world.settings": "WorldSettings",
    "world.simulator": "Simulator",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
