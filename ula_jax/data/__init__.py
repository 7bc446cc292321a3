"""Readers that return a `Dataset`, augmentation, and batching."""
