# @package _global_
data: {name: digits, flip: false}
mS: 100
mG: 3000
steps: 600
model: {width: 8}
optim: {weight_decay: 5.0e-3}
generator: {preset: tiny}
