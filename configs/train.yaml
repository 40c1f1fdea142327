# Keys and their defaults are fields in gda_lightning/run/config.py.
# `gda train --help` lists them.
defaults:
  - _self_
  - generator: edm
  - model: resnet18
  - data: null  # Chosen by the hardware, or by data.path. Its preset comes last.

augment: standard
