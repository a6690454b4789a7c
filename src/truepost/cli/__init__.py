"""The `truepost` command: arguments in, exit status out."""

import gc
import json
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from truepost.cli.arguments import parser
from truepost.cli.terminal import BAD_INPUT, CRASH, INTERRUPTED, warn, write

_USERS_FUNCTION = re.compile(r"(--[\w-]+=)?[\w.]+:[\w.]+")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default the program's own arguments, and returns its exit status."""
    if argv is None:
        argv = sys.argv[1:]
        # Compilers make millions of objects that live on, and scanning them takes a tenth of a run.
        gc.set_threshold(100_000)
        if any(map(_USERS_FUNCTION.fullmatch, argv)):
            from truepost.cli.supervisor import supervised

            parser().parse_args(argv)  # --help and usage errors end here
            return supervised(partial(main, argv))
    arguments = parser().parse_args(argv)
    arguments.command_line = shlex.join(["truepost", *argv])
    try:
        with redirect_stdout(sys.stderr):  # whatever a sampler prints is no part of the result
            answer = arguments.command(arguments)
        shown = json.dumps(answer.data(), allow_nan=False) if arguments.json else answer.text()
        write(sys.stdout, shown + "\n")
    except (ValueError, OSError) as error:
        warn(f"truepost: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        warn("truepost: interrupted")
        return INTERRUPTED
    except BaseException:  # sys.exit() in the user's code too, whose status would pass for a verdict
        warn(f"{traceback.format_exc()}truepost: stopped with no verdict")
        return CRASH
    return answer.status
