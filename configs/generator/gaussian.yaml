name: gaussian
source: train
rank: 64
noise: 0.02
