# @package _global_
defaults: [cifar10, _self_]
data: {name: cifar100}
