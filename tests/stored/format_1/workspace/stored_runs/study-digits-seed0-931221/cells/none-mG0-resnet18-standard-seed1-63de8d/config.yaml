format: 1
command: train
mS: 100
mG: 0
steps: 4
epochs: null
batch_size: 16
real_fraction: null
finish_on_real: 0.0
augment: standard
seed: 1
out: HERE/runs/study-digits-seed0-931221/cells/none-mG0-resnet18-standard-seed1-63de8d
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
data:
  name: digits
  path: null
  skip_unreadable: false
  size: null
  validation: null
  flip: false
  subset_seed: 0
optim:
  lr: 0.1
  momentum: 0.9
  weight_decay: 0.005
  warmup: 0.025
  cycles: 1
  per_epoch: false
monitor:
  evaluations: 1
  samples: 2000
  delta: 0.05
stability:
  swaps: 0
quality:
  features: random_conv
  samples: 20
labelling:
  steps: 500
  confidence: 0.5
  candidates: 20
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: auto
  sync_batchnorm: false
wandb:
  project: gda_lightning
  entity: null
  group: study-digits-seed0-931221
  name: none-mG0-resnet18-standard-seed1-63de8d
  tags: []
generator:
  name: none
model:
  name: resnet18
  width: 1
inputs:
  data: edc49a9b8b99b20f
