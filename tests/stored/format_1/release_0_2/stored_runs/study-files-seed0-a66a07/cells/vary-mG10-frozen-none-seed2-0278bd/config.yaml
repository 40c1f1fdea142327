format: 1
command: train
out: HERE/runs/study-files-seed0-a66a07/cells/vary-mG10-frozen-none-seed2-0278bd
mS: null
mG: 10
steps: 1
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
brief: true
seed: 2
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
defaults_of: 2
data:
  name: files
  path: /proc/self/cwd/photos
  skip_unreadable: false
  size: null
  validation: null
  flip: true
  subset_seed: 0
  folds: 3
  fold: 2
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
  samples: 100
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
  sampling_batch: 32
wandb:
  project: gda_lightning
  entity: null
  group: study-files-seed0-a66a07
  name: vary-mG10-frozen-none-seed2-0278bd
  tags: []
generator:
  name: vary
  preset: small
  source: train
  strength:
  - 0.2
  - 0.7
  regions: 3
  donors_kept: 256
  mirror: true
model:
  name: ./backbones/dinov2
  library: frozen
  size: null
  penalty: null
  bfloat16: auto
augment: none
inputs:
  data: 7edc69a8678c5924
  model's files: ecb8158e2d84252c
  generator: 8c0ad3699aade704
began_in_precision: 32
