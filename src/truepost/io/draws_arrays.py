"""Draws that one library call reads as arrays: .npz, JSON, Parquet and emcee's HDF5."""

import json
import zipfile
from pathlib import Path

import numpy as np
import xarray as xr

from truepost.io.draws_table import from_columns, from_entries
from truepost.io.sampler_output import POSITION, evidence_role

MAX_DRAW_BYTES = 4 * 2**30
# Python takes several times the room of a JSON text to parse it.
_JSON_GROWTH = 4


def require_room(path: Path, size: int, room: int) -> None:
    if size > room:
        raise ValueError(f"{path} unpacks to {size:,} bytes; the limit for all files is {MAX_DRAW_BYTES:,}")


def read_zip(path: Path, room: int, formats: str) -> xr.Dataset:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]
        size = sum(member.file_size for member in members)
        if len(members) == 1 and members[0].filename.lower().endswith(".json"):
            require_room(path, _JSON_GROWTH * size, room)
            return _from_json(path, archive.read(members[0]), formats)
    if not members or not all(member.filename.endswith(".npy") for member in members):
        raise ValueError(f"{path} is a zip file of neither arrays nor one JSON file; {formats}")
    require_room(path, size, room)
    with np.load(path, allow_pickle=False) as archive:
        return _from_arrays(path, {name: np.asarray(archive[name]) for name in archive.files})


def read_json(path: Path, room: int, formats: str) -> xr.Dataset:
    require_room(path, _JSON_GROWTH * path.stat().st_size, room)
    return _from_json(path, path.read_bytes(), formats)


def _from_json(path: Path, text: bytes, formats: str) -> xr.Dataset:
    """posteriordb's form: a list of chains, each an object with a list of draws for each entry."""
    chains = json.loads(text)
    if not (isinstance(chains, list) and chains and all(isinstance(chain, dict) for chain in chains)):
        raise ValueError(f"{path} is JSON, but no list of chains as in posteriordb; {formats}")
    if any(chain.keys() != chains[0].keys() for chain in chains):
        raise ValueError(f"{path}: its chains differ in their variables")
    if len(lengths := {np.shape(draws)[:1] for chain in chains for draws in chain.values()}) > 1:
        raise ValueError(f"{path}: its lists of draws differ in length")
    if lengths <= {()}:
        raise ValueError(f"{path} is JSON, but its chains hold no lists of draws; {formats}")
    arrays = {name: np.array([chain[name] for chain in chains], float) for name in chains[0]}
    return from_entries(arrays) if all(a.ndim == 2 for a in arrays.values()) else _from_arrays(path, arrays)


def _from_arrays(path: Path, arrays: dict[str, np.ndarray]) -> xr.Dataset:
    """The largest array says how many chains and draws there are. Arrays of other shapes are kept aside."""
    counts = max(arrays.values(), key=lambda array: (array.ndim > 1, np.prod(array.shape[:2]))).shape[:2]
    if len(counts) < 2:
        raise ValueError(f"{path} holds no array of shape (chain, draw, ...)")
    variables = {}
    for name, array in arrays.items():
        first: tuple[str, ...] = ("chain", "draw") if array.shape[:2] == counts else ()
        if evidence_role(name) and array.shape in ((), counts[:1]):
            first, array = ("chain",), np.broadcast_to(array, counts[:1])
        variables[name] = ((*first, *(f"{name}_dim_{i}" for i in range(array.ndim - len(first)))), array)
    return xr.Dataset({name: variable for name, variable in variables.items() if variable[0]})


def read_parquet(path: Path, room: int) -> xr.Dataset:
    import pyarrow as pa
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
        require_room(path, 8 * values, room)
        table = file.read()
    columns: dict[str, np.ndarray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        array = column.to_numpy()
        if pa.types.is_nested(column.type):  # a vector in each cell
            columns |= {f"{name}.{i}": entry for i, entry in enumerate(np.stack(array).T, 1)}
        else:
            columns[name] = array
    return from_columns(path, columns)


def read_emcee(path: Path, room: int) -> xr.Dataset | None:
    """Each walker is a chain. None for any other HDF5 file."""
    import h5py

    with h5py.File(path) as file:
        runs = [
            run for run in file.values() if run is not None and "nwalkers" in run.attrs and "chain" in run
        ]
        if len(runs) > 1:
            raise ValueError(f"{path} holds {len(runs)} runs of emcee; save the one to check in its own file")
        if not runs:
            return None
        require_room(path, runs[0]["chain"].nbytes, room)
        # A run that was stopped has room for steps that it never took.
        steps = runs[0]["chain"][: runs[0].attrs["iteration"]]
    return xr.Dataset({POSITION: (("chain", "draw", f"{POSITION}_dim_0"), steps.swapaxes(0, 1))})
