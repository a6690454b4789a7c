"""Filters for nonlinear models, which are approximate."""
