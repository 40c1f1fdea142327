name: pool
source: null
