# Table 2 of Zheng, Wu and Li (2023). table2.csv holds their accuracies, in percent.
data: cifar10
finish_on_real: 0
optim: {per_epoch: true}
study:
  protocol: grid
  generators: [cdcgan, stylegan2_ada, edm]
  mG: [0, 100k, 300k, 500k, 700k, 1M]
  models: [resnet18, resnet34, resnet50]
  augments: [none, standard]
  seeds: 1
  budget: epochs
  verdict: false
  published: table2
