"""From a log density to draws: one adapter for each inference method."""
