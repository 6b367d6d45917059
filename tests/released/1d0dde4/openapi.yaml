openapi: 3.1.0
info: {title: Mocked, version: "1"}
paths:
  /lines: {get: {responses: {"204": {description: No lines.}}}}
