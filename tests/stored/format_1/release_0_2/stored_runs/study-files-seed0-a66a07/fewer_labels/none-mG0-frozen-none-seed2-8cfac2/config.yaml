format: 1
command: train
out: HERE/runs/study-files-seed0-a66a07/fewer_labels/none-mG0-frozen-none-seed2-8cfac2
mS: null
mG: 0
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
generator_size: null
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
  share: 0.5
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
  name: none-mG0-frozen-none-seed2-8cfac2
  tags: []
generator:
  name: none
  preset: small
model:
  name: ./backbones/dinov2
  library: frozen
  size: null
  penalty: null
  bfloat16: auto
augment: none
inputs:
  data: dc91fd3abb6daeca
  model's files: ecb8158e2d84252c
began_in_precision: 32
