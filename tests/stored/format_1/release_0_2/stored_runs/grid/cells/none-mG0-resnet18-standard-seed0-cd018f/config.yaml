format: 1
command: train
out: HERE/runs/grid/cells/none-mG0-resnet18-standard-seed0-cd018f
mS: 100
mG: 0
steps: 4
epochs: null
batch_size: 8
real_fraction: null
finish_on_real: 0.0
augment_synthetic: true
metric: accuracy
balance: none
mixup: 0.0
cutmix: 0.0
generator_size: null
temperature: null
brief: false
seed: 0
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
defaults_of: 2
data:
  name: digits
  path: null
  skip_unreadable: false
  size: null
  validation: null
  flip: false
  subset_seed: 0
  folds: null
  fold: 0
  share: null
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
  chooses_model: true
  declare: null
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
  precision: 32
  sync_batchnorm: false
  strategy: null
  micro_batch: null
  generator_micro_batch: null
  sampling_batch: null
wandb:
  project: gda_lightning
  entity: null
  group: grid
  name: none-mG0-resnet18-standard-seed0-cd018f
  tags: []
generator:
  name: none
  preset: small
model:
  name: resnet18
  width: 1
  stride: 1
augment: standard
inputs:
  data: edc49a9b8b99b20f
began_in_precision: 32
