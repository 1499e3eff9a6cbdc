"""Hugging Face checkpoints as backbones, through stock transformers classes and with no remote code."""
