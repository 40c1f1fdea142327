format: 1
command: predict
run: HERE/runs/photos
input: HERE/photos
out: HERE/runs/labels
inputs:
  classifier: fd76a2527c0d7a8a
  input: 22f356dbaa08420c
