"""`python -m muster` is the `muster` command of this package."""

import os
import sys

from ._library import COMMAND

os.execv(COMMAND, [str(COMMAND), *sys.argv[1:]])
