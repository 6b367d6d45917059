version: 1
keys:
  - sha256: "342946c72b79f8e09fccdaedd3de78011808b59a40a12444de9e4f66cdeb8d88"
    claims: {sub: "acme"}
