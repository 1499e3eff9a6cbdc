"""What the benchmarks share: their command line, their tiny sizes, and named parts that are run once and kept.

With `--tiny` a script goes through all of its parts at a size that measures nothing, to show that it still runs. Each
script states its full sizes, and then the tiny ones in one block under `if TINY`.
"""

import json
import sys
from pathlib import Path

import steerworld as sw
from steerworld.core.files import write_json
from steerworld.core.serialisation import to_plain, updated

TINY = "--tiny" in sys.argv
SMALL = {"steps": 2, "batch_tokens": 256, "compact": {"layers": 1, "width": 16, "heads": 1}}
"""How a tiny run changes the settings of a clone or a world."""
SMALL_WORLD = SMALL | {"max_tokens": 8}
SMALL_GRPO = {"iterations": 1, "tasks": 2, "group": 2, "max_steps": 2}
SMALL_EXPERT_ITERATION = {"iterations": 3, "tasks": 2, "tries": 2, "steps": 1, "max_steps": 2}
SMALL_DEMO = {"demonstrations": 4, "policy_episodes": 2, "near_miss_episodes": 4, "noisy_episodes": 2}
SMALL_DEMO |= {"clone": SMALL, "world": SMALL_WORLD, "grpo": SMALL_GRPO, "evaluation": {"max_steps": 2}}
SMALL_RECIPE = {key: value for key, value in SMALL_DEMO.items() if key != "grpo"}
SMALL_RECIPE |= {"expert_iteration": SMALL_EXPERT_ITERATION, "refresh": {"rounds": 1, "episodes": 2, "steps": 1}}
_WITH_AN_EXPERT = {
    "household": {"clone": {"steps": 230}, "world": {"steps": 700}, "grpo": {"max_steps": 16}},
    "shop": {
        "policy_episodes": 200,
        "noisy_episodes": 200,
        "faulty_episodes": 900,
        "clone": {"steps": 90, "compact": {"json_tokens": True}, "show_tools": False},
        "world": to_plain(sw.DemoSettings.for_env("shop").world),
        "grpo": {"iterations": 80, "tasks": 16, "max_steps": 8, "revisit": 0.5},
        "evaluation": {"max_steps": 20},
    },
}


def command_line(usage):
    """OUT, and the words after it. A tiny run works in OUT/tiny, so that a full one never takes up its results."""
    words = [word for word in sys.argv[1:] if word != "--tiny"]
    if not words or any(word.startswith("-") for word in words):
        sys.exit(usage)
    return Path(words[0], "tiny" if TINY else ""), words[1:]


def recipe(env):
    """The demo's settings for an environment."""
    return updated(sw.DemoSettings.for_env(env), SMALL_RECIPE if TINY else {})


def expert_recipe(env):
    """The recipe of the other studies: 1,000 demonstrations, strays from the expert, and plain GRPO."""
    plan = updated(sw.DemoSettings(), _WITH_AN_EXPERT.get(env, {}))
    return updated(plan, SMALL_DEMO if TINY else {})


def scored_on(ids):
    """All of these tasks, or in a tiny run the first and the last."""
    return [ids[0], ids[-1]] if TINY else ids


def stand_in(name, out):
    """The folder of a tiny random model with the architecture and the tokenizer of a pretrained one."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config, folder = AutoConfig.from_pretrained(name, head_dim=8, **shape), out / "models" / name
    maker = AutoModelForMaskedLM if config.architectures[0].endswith("MaskedLM") else AutoModelForCausalLM
    torch.manual_seed(0)
    maker.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)


def pretrained(name, out):
    return stand_in(name, out) if TINY else name


class Parts:
    """`parts` maps each name to a function from the part's own folder to its result."""

    def __init__(self, usage):
        (self.out, self.named), self.parts = command_line(usage), {}

    def result(self, part):
        file = self.out / f"{part}.json"
        if not file.exists():
            write_json(file, self.parts[part](self.out / part))
        return json.loads(file.read_text())

    def main(self):
        """Runs the parts that the command line names, or all, and returns every result so far."""
        if strange := set(self.named) - self.parts.keys():
            sys.exit(f"There is no part {min(strange)}; choose from: {', '.join(self.parts)}.")
        for part in self.named or self.parts:
            self.result(part)
        return {part: self.result(part) for part in self.parts if (self.out / f"{part}.json").exists()}
