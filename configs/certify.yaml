# Any key of `gda train` shapes the prior's network.
route: split              # or sensitivity
certify:
  delta: 0.05             # the certificate's probability of failure

  prior_share: 0.5        # of the images; the rest certify
  prior_widths: [0.01, 0.03, 0.1, 0.3]  # relative to the weights
  stochastic_blocks: 0    # residual blocks that are drawn too, beside the last layer
  steps: 300              # of the posterior's training
  draws: 10000
  declare: null           # why a generator or network of unknown origin saw no certifying image

  task: auto              # toy, or data: two of its classes. auto is data if that is given
  classes: null           # null takes the first two
  epsilon: 0.001          # the prior's sensitivity, which holds by construction

generator: gaussian
mS: null
finish_on_real: 0.5
data:
  validation: 0
