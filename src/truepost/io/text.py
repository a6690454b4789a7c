"""What all the readers share: a bounded read, and a hint for a mistyped word."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


def require_file(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(f"{path} has {size:,} bytes, which is past the limit of {max_bytes:,}")


def read_text(path: Path, max_bytes: int, encoding: str = "utf-8", advice: str = "save it as UTF-8") -> str:
    require_file(path, max_bytes)
    try:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text; {advice}") from None
    except (LookupError, OSError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    by_case = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(word.casefold(), by_case, n=1):
        return f"did you mean {by_case[near[0]]!r}?"
    return f"choose from {few(by_case.values())}"


def few(words: Iterable[object], most: int = 20) -> str:
    shown = [repr(word) for word in words]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
