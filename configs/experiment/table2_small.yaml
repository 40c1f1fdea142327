# Table 2 of Zheng, Wu and Li (2023), at a size for two CPU cores.
data: fashion_mnist
data.size: 16
data.validation: 1000
mS: 2000
model.width: 8
model.stride: 2
finish_on_real: 0
brief: true
monitor.samples: 1000
quality.samples: 500
generator.cdcgan.steps: 3000
generator.stylegan2_ada.steps: 2500
generator.edm.steps: 3000
study:
  protocol: grid
  generators: [cdcgan, stylegan2_ada, edm]
  mG: [0, 1k, 2k, 6k]
  augments: [none, standard]
  arms: [{epochs: 20}, {steps: 1250}]
  budget: given
  seeds: 3
  verdict: false
  published: table2
