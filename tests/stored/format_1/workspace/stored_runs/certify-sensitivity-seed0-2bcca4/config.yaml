format: 1
command: certify
mS: 50
mG: 3000
steps: 600
epochs: null
batch_size: 64
real_fraction: null
finish_on_real: 0.5
augment: standard
seed: 0
out: HERE/runs/certify-sensitivity-seed0-2bcca4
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
  evaluations: 10
  samples: 2000
  delta: 0.05
stability:
  swaps: 0
quality:
  features: random_conv
  samples: 2000
labelling:
  steps: 500
  confidence: 0.5
  candidates: 20
trainer:
  accelerator: auto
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
  rank: 64
  noise: 0.02
model:
  name: resnet18
  width: 8
route: sensitivity
certify:
  delta: 0.05
  prior_share: 0.5
  prior_widths:
  - 0.01
  - 0.03
  - 0.1
  - 0.3
  stochastic_blocks: 0
  steps: 300
  draws: 10000
  declare: null
  task: toy
  classes: null
  epsilon: 0.001
  lengthen: true
inputs: {}
