# Where a certificate's defaults differ from `gda train`'s and from the data's preset.
generator: gaussian
mS: null
finish_on_real: 0.5
data: {validation: 0}
