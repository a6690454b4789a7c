"""Draws and an exact posterior to a verdict. The check knows no model."""
