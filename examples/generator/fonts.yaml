_target_: examples.fonts.FontDigits
warp: 0.1
