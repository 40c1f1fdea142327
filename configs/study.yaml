# Any key of `gda train` applies to every cell. generator.KEY and model.KEY go to the choices
# that have that key, and generator.edm.steps to one generator alone.
study:
  generators: [gaussian, edm]
  mG: null                # null takes 3 and 30 times mS, within what the budget can show
  models: [resnet18]
  augments: [standard]
  seeds: 5                # seed, seed + 1 and so on
  vary_subset: false      # give each seed its own mS images
  budget: steps           # equal steps, or the paper's equal epochs
  alpha: 0.05             # the chance of recommending an arm when none helps
  verdict: true           # false only tabulates
  published: null         # table2 sets the paper's accuracies beside ours

  search: full            # or adaptive: screen all arms briefly, and confirm the best
  screen_seeds: 2
  screen_share: 0.33      # of the budget
  confirm: 1              # arms

  dry_run: false          # list the cells, disk and time, and train nothing
  workers: auto           # cells at a time
  launcher: local         # or slurm, or submitit_local
  slurm:
    partition: null
    account: null
    minutes: 1440         # for each cell
    gpus: 1               # for several, set trainer.devices too
    cpus: 4
    memory_gb: 16

finish_on_real: auto      # 0.3, except for a pool
monitor:
  evaluations: 1
