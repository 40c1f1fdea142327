format: 1
command: study
out: HERE/runs/study-files-seed0-a66a07
mS: null
mG: 0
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
  path: /proc/self/cwd/photos
  skip_unreadable: false
  size: null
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
  sampling_batch: 32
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
  width: 16
  stride: 1
augment: standard
study:
  protocol: tuned
  minutes: auto
  folds: auto
  generators:
  - vary
  mG:
  - 10
  models:
  - frozen
  augments:
  - standard
  - strong
  - none
  arms:
  - {}
  seeds: 1
  vary_subset: false
  budget: steps
  alpha: 0.05
  verdict: true
  published: null
  search: auto
  screen_seeds: 2
  screen_share: 0.33
  confirm: 1
  dry_run: false
  workers: 1
  launcher: local
  slurm:
    partition: null
    account: null
    minutes: 1440
    gpus: 1
    cpus: 4
    memory_gb: 16
shared:
  data: files
  finish_on_real: auto
  monitor.evaluations: 1
  data.path: /proc/self/cwd/photos
  generator_size: 8
  batch_size: 8
  quality.samples: 20
  quality.features: random_conv
  trainer.accelerator: cpu
  trainer.precision: 32
  cache: cache
  trainer.sampling_batch: 32
scaled:
  steps: 600
  mG: 900
  model.width: 16
  generator.preset: small
  generator_budget: 1.0
  m_S: 30
generators:
  vary: {}
models:
  frozen:
    model.name: ./backbones/dinov2
augments:
  standard: {}
  strong: {}
  none: {}
config_dir: null
left_open:
- augment
inputs:
  data: 159beb9b8fd63011
