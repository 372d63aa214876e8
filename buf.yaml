version: v2
modules:
  - path: protos
    excludes: [protos/python]
lint:
  use: [STANDARD, COMMENTS]
breaking:
  use: [FILE]
