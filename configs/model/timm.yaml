library: timm
name: resnet18.a1_in1k
pretrained: true
size: null      # the side that images are scaled to; null doubles theirs, to 64 at least
lr_scale: 0.1   # fine-tuning takes this share of optim.lr
