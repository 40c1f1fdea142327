name: resnet50
width: 64
