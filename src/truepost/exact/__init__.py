"""From a model statement to its exact posterior."""
