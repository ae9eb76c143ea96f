"""Recipes, the stages in order, the run folder, the cache and the one training loop."""
