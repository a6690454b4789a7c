"""How often the check is wrong, measured by simulation."""
