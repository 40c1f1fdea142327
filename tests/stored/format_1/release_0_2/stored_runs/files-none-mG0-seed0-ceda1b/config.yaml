format: 1
command: train
out: HERE/runs/files-none-mG0-seed0-ceda1b
mS: null
mG: 0
steps: 6
epochs: null
batch_size: 8
real_fraction: null
finish_on_real: 0.0
augment_synthetic: true
metric: auto
balance: auto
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
  name: files
  path: /proc/self/cwd/patients.csv
  skip_unreadable: false
  size: 16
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
  name: none
  preset: small
model:
  name: resnet18
  width: 1
  stride: 1
augment: standard
inputs:
  data: 9778c870fa1dde06
began_in_precision: 32
