data: digits
generator: edm
steps: 5
study: {seeds: 2}
