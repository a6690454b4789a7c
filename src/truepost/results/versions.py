"""The versions of the software that makes a result."""

import platform
from contextlib import suppress

_PACKAGES = "truepost numpy scipy numba pymc nutpie arviz jax numpyro blackjax cmdstanpy"


def installed_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
