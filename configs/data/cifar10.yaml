# @package _global_
# The GDA paper's recipe. All 50,000 images train, so the gap is measured on the test set.
data: {name: cifar10}
mS: 50000
mG: 1M
epochs: 100
batch_size: 512
optim: {lr: 0.2}
monitor: {evaluations: 100, samples: 10000}
generator: {preset: paper}
