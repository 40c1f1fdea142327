# by_preset lists the values for generator.preset = tiny, small and paper.
name: edm
source: auto
network: ${by_preset:mlp,unet,unet}
width: ${by_preset:192,16,128}
multipliers: ${by_preset:[1],[1,2,2],[2,2,2]}
blocks: ${by_preset:3,1,4}
attention: ${by_preset:[],[],[16]}
dropout: ${by_preset:0.0,0.0,0.13}
augment: ${by_preset:0.0,0.0,0.12}
steps: ${by_preset:400,4000,390625}
batch_size: ${by_preset:128,32,512}
lr: ${by_preset:2e-3,3e-3,1e-3}
warmup: 0.05
sampling:
  solver: ${by_preset:auto,auto,heun}
  steps: ${by_preset:9,9,18}
  churn: 0.0
  churn_min: 0.0
  churn_max: null
  churn_noise: 1.0
