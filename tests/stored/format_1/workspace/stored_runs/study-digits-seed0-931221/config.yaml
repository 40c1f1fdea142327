format: 1
command: study
mS: 100
mG: 0
steps: 4
epochs: null
batch_size: 16
real_fraction: null
finish_on_real: 0.0
augment: standard
seed: 0
out: HERE/runs/study-digits-seed0-931221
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
  subset_seed: null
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
  group: null
  name: null
  tags: []
generator:
  name: none
model:
  name: resnet18
  width: 8
study:
  generators:
  - gaussian
  mG:
  - 10
  models:
  - resnet18
  augments:
  - standard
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
  steps: 4
  batch_size: 16
  quality.samples: 20
  trainer.accelerator: cpu
  cache: cache
scaled: {}
generators:
  gaussian:
    generator.rank: 2
models:
  resnet18:
    model.width: 1
config_dir: null
inputs:
  data: edc49a9b8b99b20f
