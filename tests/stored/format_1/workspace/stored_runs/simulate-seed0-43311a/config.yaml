format: 1
command: simulate
d:
- 1
mS:
- 4
gamma:
- 0.0
- 1.0
trials: 2
sigma: 0.6
labels: balanced
loss: nll
method: exact
seed: 0
out: HERE/runs/simulate-seed0-43311a
inputs: {}
