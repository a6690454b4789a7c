"""Coordinates for a regression's coefficients, on the plane where their prior lets them lie."""

from dataclasses import dataclass

from truepost.layout import Array


@dataclass(frozen=True, eq=False)
class Basis:
    """θ = origin + columns · z. `dual` undoes `columns`, and a unit cube of z has the given log volume."""

    origin: Array
    columns: Array  # (d, r)
    dual: Array  # (d, r)
    log_volume: float

    def point(self, z: Array) -> Array:
        return self.origin + z @ self.columns.T

    def coordinates(self, theta: Array) -> Array:
        return (theta - self.origin) @ self.dual
