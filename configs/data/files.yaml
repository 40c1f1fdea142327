# @package _global_
# Once the images are read, a run's plan fits the budgets to them and to the hardware.
defaults: [fashion_mnist, _self_]
data: {name: files}
