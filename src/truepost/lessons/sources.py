"""Where the lessons are, and their cells. They are in the percent format, which Jupytext and VS Code read."""

import re
from dataclasses import dataclass
from pathlib import Path

LESSONS = ("line", "trajectory", "cost", "wrong", "nonlinear", "conjugate", "gibbs", "bug")

_CELL = re.compile(
    r'^# %%(?P<prose> \[markdown\])?(?P<solution> tags=\["solution"\])?\n(?P<text>.*?)(?=^# %%|\Z)',
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Cell:
    text: str
    is_prose: bool
    is_solution: bool
    lines_above: int


def cells(source: Path) -> list[Cell]:
    text = source.read_text(encoding="utf-8")
    return [
        Cell(
            (re.sub(r"(?m)^# ?", "", cell["text"]) if cell["prose"] else cell["text"]).rstrip(),
            is_prose=bool(cell["prose"]),
            is_solution=bool(cell["solution"]),
            lines_above=text.count("\n", 0, cell.start("text")),
        )
        for cell in _CELL.finditer(text)
    ]


def source_of(name: str) -> Path:
    return Path(__file__).parent / "course" / f"lesson_{LESSONS.index(name) + 1}_{name}.py"


def title_of(source: Path) -> str:
    """The heading that opens the first cell."""
    return source.read_text(encoding="utf-8").splitlines()[1].removeprefix("# # ")


def lesson_named(name: object) -> str:
    """From its name or its number."""
    for number, lesson in enumerate(LESSONS, 1):
        if str(name) in (lesson, str(number)):
            return lesson
    raise ValueError(f"there is no lesson {name!r}; choose from {', '.join(LESSONS)}, or 1 to {len(LESSONS)}")
