name: diffusers
source: google/ddpm-cifar10-32
