# yaml-language-server: $schema=../schemas/step.schema.json
name: note
write_file:
  path: NOTES.md
  content: |
    The module has a new name.
confidence: 0.9
timeout: 30s
