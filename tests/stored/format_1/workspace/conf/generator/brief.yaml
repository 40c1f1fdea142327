defaults: [edm, _self_]
steps: ${batch_size}
