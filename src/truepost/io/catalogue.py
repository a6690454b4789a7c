"""The models that come with truepost, and the way in for users' own model files."""

import os
from pathlib import Path

from truepost.io.model_file import read_keys, read_model
from truepost.io.text import suggestion
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the catalogue inside the package. An editable install leaves it in the checkout.
FOLDER = _PACKAGE / "catalogue" if (_PACKAGE / "catalogue").is_dir() else _PACKAGE.parents[1] / "models"


def catalogue() -> tuple[str, ...]:
    """The names of the models that come with truepost."""
    return tuple(sorted(path.stem for path in FOLDER.glob("*.toml")))


def describe(name_or_path: str | os.PathLike[str]) -> str:
    """A model's one-line description."""
    return str(read_keys(model_path(name_or_path)).get("description", ""))


def load(name_or_path: str | os.PathLike[str]) -> Regression | Trajectory:
    """A model of the catalogue by its name, or any model by the path of its TOML file."""
    return read_model(model_path(name_or_path))


def model_path(name_or_path: str | os.PathLike[str]) -> Path:
    if not isinstance(name_or_path, str | os.PathLike):
        raise ValueError(f"a model is given by its name or its path; got {type(name_or_path).__name__}")
    if name_or_path in catalogue():
        return FOLDER / f"{name_or_path}.toml"
    path = Path(name_or_path).expanduser()
    if not path.is_file() and not path.suffix and len(path.parts) <= 1:
        raise ValueError(f"the catalogue has no model {path.name!r}; {suggestion(path.name, catalogue())}")
    return path
