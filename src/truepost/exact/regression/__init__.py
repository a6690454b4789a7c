"""The closed forms of a linear regression."""
