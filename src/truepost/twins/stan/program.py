"""A Stan program with its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from truepost.layout import Variable
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

# The sds whose names are no user's, and so may stand in the code.
SD_NAMES = ("noise_sd", "process_sd", "observation_sd")


@dataclass(frozen=True, eq=False)
class StanProgram:
    """What `to_stan` gives, and the way to hand a program of your own to `check_model`.

    Attributes:
        code: The text of the program.
        data: The values of its data block by name, as CmdStanPy takes them.
        parts: For each vector of its generated quantities that joins several variables, those in order.
    """

    code: str
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)
    parts: Mapping[str, tuple[Variable, ...]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or "{" not in self.code:
            raise ValueError(f"code must be the text of a Stan program, not its path; got {self.code!r}")
        if not isinstance(self.data, Mapping):
            raise ValueError(f"data must map names to values; got {type(self.data).__name__}")


def named_parts(model: Regression | Trajectory) -> dict[str, tuple[Variable, ...]]:
    """The variables that the user named, under the vectors that hold them in a twin."""
    parts = {
        "effects": model.gaussian.variables[1:],
        "named_sds": tuple(Variable(name, ()) for name in model.unknowns if name not in SD_NAMES),
    }
    return {name: variables for name, variables in parts.items() if variables}
