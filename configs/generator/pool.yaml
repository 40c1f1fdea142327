name: pool
source: null  # an npz with `image` and `label`, or "released" on cifar10 and cifar100
