name: diffusers
source: google/ddpm-cifar10-32  # a pipeline's name on Hugging Face, or its folder
sampling:
  steps: 50
