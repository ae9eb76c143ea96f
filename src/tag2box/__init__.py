"""Train an object detector from image-level tags."""
