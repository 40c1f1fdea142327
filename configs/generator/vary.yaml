name: vary
source: train
strength: [0.5, 1.0]
regions: 3
donors_kept: 256
mirror: auto
