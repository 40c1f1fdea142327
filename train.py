"""`python train.py key=value ...` is `gda train key=value ...`."""

import sys

from gda_lightning.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
