"""`python train.py key=value ...` is `gda train key=value ...`."""

from gda_lightning.cli import command

if __name__ == "__main__":
    command("train")
