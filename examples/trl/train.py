"""Trains a chat model with TRL's GRPO: `python examples/trl/train.py MODEL OUT [--world FOLDER]`."""

import argparse

import torch
from trl import GRPOConfig, GRPOTrainer

import steerworld as sw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="A Hugging Face name or folder.")
parser.add_argument("out")
parser.add_argument("--env", default="household")
parser.add_argument("--world", help="Train inside this world, and not in the real environment.")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--turns", type=int, default=10)
args = parser.parse_args()

env = sw.make_env(args.env)
if args.world:
    env = sw.Simulator(env, sw.load_world(args.world))
episodes = sw.TrlEnv(env, max_steps=args.turns, max_tokens=32)

gpu = torch.cuda.is_available()
trainer = GRPOTrainer(
    args.model,
    train_dataset=episodes.dataset("train"),
    rollout_func=episodes.rollout_func,
    reward_funcs=episodes.reward_func,
    args=GRPOConfig(
        args.out,
        max_steps=args.steps,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=2048,
        logging_steps=1,
        use_cpu=not gpu,
        bf16=gpu,
    ),
)
trainer.train()
trainer.save_model()
