defaults:
  - _self_
  - generator: edm
  - model: resnet18
  - data: digits

# The data's preset replaces these defaults.
mS: null                  # real training images, a stratified subset; null takes all
mG: 100k                  # synthetic training images; 0 is real-only
steps: null               # the budget in optimiser steps, or
epochs: null              # in passes over real plus synthetic
batch_size: 64            # global, over all processes
real_fraction: null       # a fixed real share of each batch; null keeps the ratio mS:mG
finish_on_real: 0         # the last share of the steps, which shows real images alone
augment: standard         # standard (crop and flip) or none

seed: 0
out: null                 # the run's folder; null names one under runs/
cache: null               # downloads, generators and pools; null is the user's cache folder
checkpoint_every: 1000    # steps between resumable checkpoints; null for none
logger: csv               # csv, or wandb as well
compile: auto             # torch.compile the classifier; auto does for long runs on a GPU

data:
  name: null
  path: null              # the original files, class folders, a CSV or an npz
  skip_unreadable: false  # leave out image files that cannot be read
  size: null              # resize to this many pixels a side
  validation: null        # images held out for validation, where the data has no such split
  flip: true              # whether the standard augmentation mirrors images
  subset_seed: null       # picks the mS images; null follows seed

optim:
  lr: 0.1                 # the peak rate
  momentum: 0.9
  weight_decay: 5.0e-4
  warmup: 0.025           # the share of each cycle before the peak
  cycles: 1
  per_epoch: false        # change the rate once an epoch, as the paper does

monitor:
  evaluations: 10         # how often the gap is measured, evenly over the run
  samples: 2000           # larger sets are measured on a fixed subsample of this size
  delta: 0.05             # the bounds' probability of failure

stability:
  swaps: 0                # estimate beta by this many swaps; costs swaps + 2 more trainings

quality:
  features: random_conv   # or a timm model, such as resnet18.a1_in1k
  samples: 2000           # synthetic images that are measured

labelling:                # for unconditional generators
  steps: 500              # of the classifier that labels their images
  confidence: 0.5         # less confident images are dropped
  candidates: 20          # give up after this many images for each one wanted

trainer:                  # and any other argument of Lightning's Trainer
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto         # mixed on a GPU
  sync_batchnorm: false

wandb:
  project: gda_lightning
  entity: null
  group: null
  name: null              # null takes the folder's name
  tags: []
