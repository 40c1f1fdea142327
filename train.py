"""`python train.py key=value ...` is `gda train key=value ...`."""

import sys

from gda_lightning.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
