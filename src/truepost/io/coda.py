"""The CODA files of JAGS and BUGS: an index of names and line ranges, and a file of values for each chain."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from truepost.io.draws_csv import MAX_CSV_BYTES
from truepost.io.draws_table import from_entries
from truepost.io.text import read_text

_INDEX_LINE = re.compile(r"\s*([^\s\d#\"][^#]*?)\s+(\d+)\s+(\d+)\s*")
_CHAIN_LINE = re.compile(r"\s*\d+\s+[-+]?([\d.]+(e[-+]?\d+)?|NA|NaN|inf)\s*", re.IGNORECASE)


def _starts_with(path: Path, line: re.Pattern[str]) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = [text for text in (file.readline(999) for _ in range(3)) if text.strip()]
    return bool(first) and all(map(line.fullmatch, first))


def pair_with_index(files: list[Path]) -> list[tuple[Path, Path | None]]:
    """Each file of draws, with its index if it is a CODA chain. An index alone stands for all its chains."""
    indexes = [path for path in files if _starts_with(path, _INDEX_LINE)]
    others = [path for path in files if path not in indexes]
    if not others:
        others = [chain for index in indexes for chain in _chains_beside(index)]
    return [(path, _index_of(path, indexes) if _starts_with(path, _CHAIN_LINE) else None) for path in others]


def _stem(path: Path) -> str:
    """The same for CODAindex and CODAchain2, for codaIndex and coda2, and for jags.ind and jags.out."""
    return re.sub(r"(index|(chain)?\d+)$", "", path.stem.lower())


def _beside(path: Path, line: re.Pattern[str]) -> list[Path]:
    found = (other for other in path.parent.iterdir() if _stem(other) == _stem(path))
    return sorted(
        (other for other in found if _starts_with(other, line)), key=lambda p: (len(p.name), p.name)
    )


def _chains_beside(index: Path) -> list[Path]:
    if not (chains := _beside(index, _CHAIN_LINE)):
        raise ValueError(f"{index} is a CODA index; name its chains' files too")
    return chains


def _index_of(chain: Path, given: list[Path]) -> Path:
    indexes = given if len(given) == 1 else _beside(chain, _INDEX_LINE)
    if len(indexes) != 1:
        raise ValueError(
            f"{chain} looks like a CODA chain, so name its index file too; a table needs a header"
        )
    return indexes[0]


def read_chain(path: Path, index: Path) -> xr.Dataset:
    lines = [line for line in read_text(index, MAX_CSV_BYTES).splitlines() if line.strip()]
    ranges = [match for line in lines if (match := _INDEX_LINE.fullmatch(line))]
    if len(ranges) < len(lines):
        raise ValueError(f"{path}: each line of its index {index} must hold a name and two line numbers")
    table = np.loadtxt(read_text(path, MAX_CSV_BYTES).replace("NA", "nan").splitlines(), ndmin=2)
    if len(table) != (last := max(int(match[3]) for match in ranges)):
        raise ValueError(f"{path} has {len(table):,} lines, but its index {index} counts {last:,}")
    blocks = {match[1]: table[int(match[2]) - 1 : int(match[3])] for match in ranges}
    first, *others = blocks
    for name in others:
        if not np.array_equal(blocks[name][:, 0], blocks[first][:, 0]):
            raise ValueError(f"{path}: {first} and {name} were not monitored at the same iterations")
    return from_entries({name: block[None, :, 1] for name, block in blocks.items()})
