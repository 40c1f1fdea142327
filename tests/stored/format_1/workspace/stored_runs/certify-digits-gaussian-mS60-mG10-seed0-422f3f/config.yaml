format: 1
command: certify
mS: 60
mG: 10
steps: 4
epochs: null
batch_size: 16
real_fraction: null
finish_on_real: 0.5
augment: standard
seed: 0
out: HERE/runs/certify-digits-gaussian-mS60-mG10-seed0-422f3f
cache: HERE/cache
checkpoint_every: 1000
logger: csv
compile: auto
data:
  name: digits
  path: null
  skip_unreadable: false
  size: null
  validation: 0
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
  name: gaussian
  source: train
  rank: 2
  noise: 0.02
model:
  name: resnet18
  width: 1
route: split
certify:
  delta: 0.05
  prior_share: 0.5
  prior_widths:
  - 0.1
  stochastic_blocks: 0
  steps: 2
  draws: 5
  declare: null
  task: auto
  classes: null
  epsilon: 0.001
  lengthen: false
inputs:
  data: eccc874e0a61adbc
  certifying images: 71dd352c1a6632f4
  generator: b611868d72f85fd3
