format: 1
command: study
out: HERE/runs/grid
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
  subset_seed: null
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
  width: 8
  stride: 1
augment: standard
study:
  protocol: grid
  minutes: null
  folds: 1
  generators:
  - gaussian
  mG:
  - 10
  models:
  - resnet18
  augments:
  - standard
  arms:
  - {}
  seeds: 2
  vary_subset: false
  budget: steps
  alpha: 0.05
  verdict: true
  published: null
  search: full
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
  data: digits
  finish_on_real: auto
  monitor.evaluations: 1
  batch_size: 8
  quality.samples: 20
  quality.features: random_conv
  trainer.accelerator: cpu
  trainer.precision: 32
  cache: cache
  steps: 4
scaled: {}
generators:
  gaussian:
    generator.rank: 2
models:
  resnet18:
    model.width: 1
augments:
  standard: {}
config_dir: null
left_open: []
inputs:
  data: edc49a9b8b99b20f
