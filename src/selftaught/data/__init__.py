"""Readers, writers, tokenizers, splitting and packing."""
