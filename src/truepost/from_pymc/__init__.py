"""From a `pm.Model` to its statement."""
