"""The largest runs that truepost takes on. The limits are set for a machine with 6 GB."""

MAX_NUMBERS = 100_000_000
# A library also stores its warm-up, and its statistics of each step, which take the room of so many entries.
WARMUP = 1000
STATISTICS = 50
# For the methods that hold a dense (dim, dim) matrix.
MAX_DENSE_DIM = 3000


def longest_run(entries: int, chains: int) -> int:
    """The most draws in each chain, where a draw has so many entries."""
    return MAX_NUMBERS // (int(chains) * (entries + STATISTICS)) - WARMUP


def require_run_fits(entries: int, chains: int, draws: int) -> None:
    if draws > (most := longest_run(entries, chains)):
        advice = f"at most {most:,} draws fit" if most > 0 else "take fewer chains or a smaller model"
        raise ValueError(
            f"{chains:,} chains of {draws:,} draws of {entries:,} entries are past the limit of "
            f"{MAX_NUMBERS:,} for chains x (draws + {WARMUP:,}) x (entries + {STATISTICS}); {advice}"
        )


def require_dense_fits(method: str, dim: int) -> None:
    if dim > MAX_DENSE_DIM:
        raise ValueError(
            f"{method} holds a dense matrix, and {dim:,} dimensions are past its limit of {MAX_DENSE_DIM:,}"
        )
