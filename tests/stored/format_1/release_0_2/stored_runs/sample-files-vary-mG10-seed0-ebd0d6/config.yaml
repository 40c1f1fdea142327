format: 1
command: sample
out: HERE/runs/sample-files-vary-mG10-seed0-ebd0d6
mS: null
mG: 10
steps: 600
epochs: null
batch_size: 8
real_fraction: null
finish_on_real: 0.0
augment_synthetic: true
metric: auto
balance: auto
mixup: 0.0
cutmix: 0.0
generator_size: 8
temperature: null
brief: false
seed: 0
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
defaults_of: 2
data:
  name: files
  path: /proc/self/cwd/photos
  skip_unreadable: false
  size: 8
  validation: null
  flip: true
  subset_seed: null
  folds: null
  fold: 0
  share: null
  image: null
  label: null
  ignore: null
  keep_masks: false
  hub: null
  split: null
  group: null
  unlabelled: null
  fit: stretch
  range: null
  reader: 2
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
  chooses_model: false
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
  group: null
  name: null
  tags: []
generator:
  name: vary
  preset: tiny
  source: train
  strength:
  - 0.5
  - 1.0
  regions: 3
  donors_kept: 256
  mirror: true
model:
  name: resnet18
  width: 8
  stride: 1
augment: standard
inputs:
  data: 077d1a6db8e9244c
  generator: 456a82a437a32373
began_in_precision: 32
