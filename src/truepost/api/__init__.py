"""The public functions, which join the independent parts."""
