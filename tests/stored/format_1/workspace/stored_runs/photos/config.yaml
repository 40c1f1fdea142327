format: 1
command: train
mS: null
mG: 0
steps: 4
epochs: null
batch_size: 16
real_fraction: null
finish_on_real: 0.0
augment: standard
seed: 0
out: HERE/runs/photos
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
data:
  name: files
  path: HERE/photos
  skip_unreadable: false
  size: null
  validation: null
  flip: true
  subset_seed: null
optim:
  lr: 0.1
  momentum: 0.9
  weight_decay: 0.0005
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
  group: null
  name: null
  tags: []
generator:
  name: none
model:
  name: resnet18
  width: 1
inputs:
  data: 48b07d3d9f2c43a9
