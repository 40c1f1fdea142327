"""The steps that `train`, `sample`, `certify` and a study's trials share.

Data moves one way: `config` holds what was typed, `inputs` loads the data set, `sizing` and `plan`
add what depends on the data and the hardware, and `run` does the work in a claimed folder.
"""
