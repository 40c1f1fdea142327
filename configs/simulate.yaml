# Without d, mS or gamma this is Figure 1 of the GDA paper. Each takes a number or a list.
d: null                   # dimensions; in a grid, 1 unless given
mS: null                  # real points, 4 or more; in a grid, 40 unless given
gamma: null               # mG / mS; in a grid, 0 to 100 unless given

trials: 1000              # for each point
sigma: 0.6
labels: balanced          # balanced or uniform
loss: nll                 # nll, or zero_one, which draws every point
method: auto              # auto, exact or brute_force

seed: 0
out: null                 # the run's folder; null names one under runs/
