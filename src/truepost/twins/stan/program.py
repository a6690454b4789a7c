"""A Stan program with its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class StanProgram:
    """What `to_stan` gives, and the way to hand a program of your own to `check_model`.

    Attributes:
        code: The text of the program.
        data: The values of its data block by name, as CmdStanPy takes them.
    """

    code: str
    data: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or "{" not in self.code:
            raise ValueError(f"code must be the text of a Stan program, not its path; got {self.code!r}")
        if not isinstance(self.data, Mapping):
            raise ValueError(f"data must map names to values; got {type(self.data).__name__}")
