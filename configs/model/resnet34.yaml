name: resnet34
width: 64
