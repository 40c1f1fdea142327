format: 1
command: sample
mS: 100
mG: 10
steps: 600
epochs: null
batch_size: 16
real_fraction: null
finish_on_real: 0.0
augment: standard
seed: 0
out: HERE/runs/sample-digits-edm-mS100-mG10-seed0-d61b82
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
  name: edm
  source: train
  network: mlp
  width: 4
  multipliers:
  - 1
  blocks: 1
  attention: []
  dropout: 0.0
  augment: 0.0
  steps: 3
  batch_size: 128
  lr: 0.002
  warmup: 0.05
  sampling:
    solver: multistep
    steps: 9
    churn: 0.0
    churn_min: 0.0
    churn_max: null
    churn_noise: 1.0
model:
  name: resnet18
  width: 1
inputs:
  data: edc49a9b8b99b20f
  generator: 4c6b98242471efbf
