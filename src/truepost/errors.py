"""The error that truepost raises in place of an answer it cannot vouch for."""


class NotExactError(ValueError):
    """The model has no posterior that truepost can establish exactly."""
