"""Each model written a second time. A twin reads the statement and nothing of the closed form."""
