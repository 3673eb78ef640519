"""`python -m lablib` is the `lablib` command."""

import sys

from lablib.cli import main

sys.exit(main())
