#!python
"""The wheel's `emlio`. The real program lies beside the package, where it finds its libraries."""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("emlio").origin
# Python ignores these, and the program and its children would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execv(f"{os.path.dirname(package)}.scripts/emlio", sys.argv)
