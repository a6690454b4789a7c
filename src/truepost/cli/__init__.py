"""The `truepost` command: arguments in, exit status out."""

import json
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout

from truepost.cli.arguments import parser
from truepost.cli.terminal import warn

BAD_INPUT, CRASH, INTERRUPTED = 2, 4, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(argv)
    arguments.command_line = shlex.join(["truepost", *argv])
    try:
        with redirect_stdout(sys.stderr):  # whatever a sampler prints is no part of the result
            answer = arguments.command(arguments)
    except (ValueError, OSError) as error:
        warn(f"truepost: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        warn("truepost: interrupted")
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        return CRASH
    try:
        print(json.dumps(answer.data(), allow_nan=False) if arguments.json else answer.text(), flush=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return answer.status
