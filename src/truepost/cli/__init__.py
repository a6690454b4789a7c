"""The `truepost` command: arguments in, exit status out."""

import json
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout

from truepost.cli.arguments import parser
from truepost.cli.terminal import warn, write

BAD_INPUT, CRASH, INTERRUPTED = 2, 4, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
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
