name: resnet18
width: 64
