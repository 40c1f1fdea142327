# @package _global_
# Once the images are read, settings/scaling.py fits the budgets to them and to the hardware.
defaults: [fashion_mnist, _self_]
data: {name: files}
