"""Targets with exact posteriors, and the test of a Markov kernel against them."""
