"""Tokenizers, layouts, caches and backbones."""
