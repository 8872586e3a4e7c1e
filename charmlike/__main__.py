"""`python -m charmlike`."""

import sys

from charmlike.cli import main

if __name__ == "__main__":
    sys.exit(main())
