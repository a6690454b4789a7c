"""The closed forms of a linear-Gaussian trajectory."""
