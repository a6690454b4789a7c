"""Where the lessons are."""

from pathlib import Path

LESSONS = ("line", "trajectory", "cost", "wrong", "nonlinear")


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
