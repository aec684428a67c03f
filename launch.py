"""The `jaxuda` command, run from a checkout: python launch.py --help"""

import sys

from jaxuda.cli import main

if __name__ == "__main__":
    sys.exit(main())
