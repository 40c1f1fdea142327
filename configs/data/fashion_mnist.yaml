# @package _global_
data: {name: fashion_mnist}
mG: 20k
steps: 1500
model: {width: 16}
generator: {preset: small}
