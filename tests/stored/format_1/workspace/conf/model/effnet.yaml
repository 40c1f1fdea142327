defaults: [timm, _self_]
name: efficientnet_b0
