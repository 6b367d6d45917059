version: 1
keys: []
