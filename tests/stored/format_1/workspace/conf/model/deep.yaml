defaults: [resnet18, _self_]
name: resnet34
