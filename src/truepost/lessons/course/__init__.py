"""The lessons themselves: notebooks in the percent format, to be run and not imported."""
