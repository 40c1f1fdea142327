_target_: class_means.ClassMeans
spread: 0.2
unit: ${by_preset:1,2,3}
sampling: {gain: 0.5}
