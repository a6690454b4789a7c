"""Each model written a second time, in PyMC."""
