# @package _global_
defaults: [fashion_mnist, _self_]
data: {name: digits}
augment: none
logger: wandb
