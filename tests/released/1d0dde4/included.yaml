routes:
  - {path: /included, respond: {status: 204}}
