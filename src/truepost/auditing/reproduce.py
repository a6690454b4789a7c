"""The audit's defaults, and the call that repeats a finding."""

import shlex
from collections.abc import Mapping, Sequence
from inspect import isfunction

from truepost.sampling.user import NamedFunction

ALPHA, TRANSITIONS, CHAINS, DRAWS = 1e-4, 1_000_000, 4, 2000
DEFAULTS = {"alpha": ALPHA, "transitions": TRANSITIONS, "chains": CHAINS, "draws": DRAWS}


def reproduction(
    role: str, audited: object, targets: Sequence[str | None] | None, options: Mapping[str, object]
) -> str:
    """A command if the user typed one, and otherwise Python. What has no name gets a word in its place."""
    given = {name: value for name, value in options.items() if value != DEFAULTS.get(name)}
    if isinstance(audited, NamedFunction):
        words = ["truepost", "audit", f"--{role}", audited.name]
        words += ["--targets", *(name or "MODEL" for name in targets)] if targets else []
        for name, value in given.items():
            words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
        return shlex.join(words)

    if isfunction(audited) and "<" not in audited.__qualname__:
        arguments = [f"{role}={audited.__qualname__}"]
    else:
        arguments = [f"{role}={audited!r}" if isinstance(audited, str) else f"{role}={role}"]
    if targets:
        arguments.append(f"targets=[{', '.join(repr(name) if name else 'model' for name in targets)}]")
    return f"truepost.audit({', '.join(arguments + [f'{name}={value!r}' for name, value in given.items()])})"
