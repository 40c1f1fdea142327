# @package _global_
defaults: [cifar10, _self_]
data: {name: svhn, flip: false}
mS: null
