"""`python -m truepost` is the command."""

import sys

from truepost.cli import main

sys.exit(main())
