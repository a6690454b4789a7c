"""The "auto" twins: the same densities, in coordinates that NUTS finds easy."""
