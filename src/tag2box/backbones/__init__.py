"""Frozen and trainable feature extractors."""
