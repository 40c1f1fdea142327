library: timm
name: resnet18.a1_in1k
pretrained: true
size: null
lr_scale: 0.1
