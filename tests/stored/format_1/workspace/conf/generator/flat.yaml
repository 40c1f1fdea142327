name: gaussian
source: train
rank: 1
noise: 0.5
