# Where a study's defaults differ from `gda train`'s and from the data's preset.
finish_on_real: auto
monitor: {evaluations: 1}
