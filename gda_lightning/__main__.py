from gda_lightning.cli import command

command()
