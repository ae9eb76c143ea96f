"""Average precision and CorLoc."""
