"""Long runs of many checks."""
