"""jaxrot's command line in a checkout: `python run.py --help`."""

import sys

from jaxrot.cli import main

if __name__ == "__main__":
    sys.exit(main())
