"""Finds CmdStan, and compiles each Stan program once for all processes."""

import hashlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock


def cmdstan_home() -> Path:
    """CmdStan's folder; a ValueError that says how to get it, if there is none."""
    try:
        import cmdstanpy
    except ImportError as error:
        raise ValueError(f"Stan needs truepost's optional extra [stan], and CmdStan. {_HOW}") from error
    try:
        return Path(cmdstanpy.cmdstan_path()).resolve()
    except ValueError as error:
        where = f" at {os.environ['CMDSTAN']}" if os.environ.get("CMDSTAN") else ""
        raise ValueError(f"CmdStan was not found{where}. {_HOW}") from error


_HOW = (
    "To get CmdStan, run `conda install -c conda-forge cmdstan` or "
    "CmdStanPy's `install_cmdstan`. If you have it, set CMDSTAN to its folder"
)


def executable(code: str) -> Path:
    """The compiled program, in the user's cache under a hash of the code and of CmdStan's build."""
    home = cmdstan_home()
    import cmdstanpy
    from platformdirs import user_cache_path

    build = [path.read_bytes() for path in (home / "makefile", home / "make" / "local") if path.exists()]
    name = hashlib.sha256(repr([code, str(home), build]).encode()).hexdigest()[:32]
    folder = user_cache_path("truepost", ensure_exists=True) / "stan"
    folder.mkdir(exist_ok=True)
    compiled = folder / f"model_{name}{cmdstanpy.utils.EXTENSION}"
    with FileLock(folder / f"{name}.lock"):
        if not compiled.exists():
            # It is built aside and then moved, so that a killed compiler leaves no half of it in place.
            with TemporaryDirectory(dir=folder) as scratch, cmdstanpy.disable_logging():
                source = Path(scratch, "program.stan")
                source.write_text(code, encoding="utf-8")
                try:
                    built = cmdstanpy.compile_stan_file(source, cpp_options=_compiler(home))
                except ValueError as error:
                    raise ValueError(f"Stan could not compile the program:\n{_cause(str(error))}") from None
                Path(built).replace(compiled)
    return compiled


def _compiler(home: Path) -> dict[str, str]:
    """Conda's CmdStan links only with the compiler beside it, even if its environment is not active."""
    own = sorted(home.parent.glob("*-conda-*-c++"))
    return {"CXX": str(own[0])} if own and "CXX" not in os.environ else {}


def _cause(console: str) -> str:
    """The last of what stanc or the C++ compiler said."""
    said = console.partition("Command [")[0].splitlines()[1:]
    return "\n".join([line[:300] for line in said if line.strip() and not line.startswith("---")][-15:])
