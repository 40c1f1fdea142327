run: null                 # a finished run's folder, or a study's for its recommended classifier
input: null               # an image, a folder of images at any depth, or an npz with `image`
out: null                 # the folder for predictions.csv; null names one under runs/
