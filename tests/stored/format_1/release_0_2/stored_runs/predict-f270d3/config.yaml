format: 1
command: predict
out: HERE/runs/predict-f270d3
run: HERE/runs/fine_tuned
input: HERE/photos
data:
  image: null
  label: null
  ignore: null
  keep_masks: false
  skip_unreadable: false
inputs:
  classifier: c099bf3eb9cf9569
  input: 9cec667fca2ffa62
  images or labels: 5ad61e2fa6a8e0d6
