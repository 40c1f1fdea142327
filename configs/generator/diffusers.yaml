name: diffusers
source: google/ddpm-cifar10-32
sampling:
  steps: 50
