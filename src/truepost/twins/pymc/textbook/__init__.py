"""The "centred" and "non-centred" twins: each model as a textbook writes it. Read these first."""
