name: gaussian
source: train
rank: 64     # principal axes kept for each class
noise: 0.02  # white noise on top, for pixels in -1..1
