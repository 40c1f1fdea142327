name: vary
source: train
strength: [0.3, 1.0]
rank: 64
