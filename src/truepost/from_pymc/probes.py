"""The former name of `verify`."""

from typing import Any

from truepost.from_pymc import verify


def probe(graphs: Any, parsed: Any, values: Any, given: Any) -> None:
    verify.probe(parsed, values, given)
