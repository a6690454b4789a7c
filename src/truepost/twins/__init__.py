"""Each model written a second time. A twin reads the model and nothing of the closed form."""
