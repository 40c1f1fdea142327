format: 1
command: study
out: adaptive_study
mS: 100
mG: 0
steps: 6
epochs: null
batch_size: 16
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
cache: cache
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
  subset_seed: null
  folds: null
  fold: 0
  share: null
optim:
  lr: 0.1
  momentum: 0.9
  weight_decay: 0.01
  warmup: 0.025
  cycles: 1
  per_epoch: false
monitor:
  evaluations: 1
  samples: 20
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
  precision: auto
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
  width: 8
  stride: 1
augment: standard
study:
  protocol: tuned
  minutes: auto
  folds: auto
  generators:
  - gaussian
  mG:
  - 10
  - 20
  models:
  - resnet18
  augments:
  - none
  arms:
  - {}
  seeds: 1
  vary_subset: false
  budget: steps
  alpha: 0.05
  verdict: true
  published: null
  search: adaptive
  screen_seeds: 1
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
  data: digits
  finish_on_real: auto
  monitor.evaluations: 1
  steps: 6
  batch_size: 16
  quality.samples: 20
  monitor.samples: 20
  trainer.accelerator: cpu
  cache: cache
  optim.lr: 0.1
  optim.weight_decay: 0.01
scaled: {}
generators:
  gaussian: {}
models:
  resnet18:
    model.width: 1
augments:
  none: {}
config_dir: null
left_open:
- model
inputs:
  data: edc49a9b8b99b20f
