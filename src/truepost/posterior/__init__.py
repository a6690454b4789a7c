"""The exact-posterior types."""
