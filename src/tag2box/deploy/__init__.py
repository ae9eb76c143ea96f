"""Export, inference without torch, and video."""
