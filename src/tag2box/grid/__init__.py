"""YOLO's grid detector: anchors, head, target assignment and losses."""
