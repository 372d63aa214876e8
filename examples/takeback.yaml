# yaml-language-server: $schema=../schemas/config.schema.json
# At the top of a repository, these are the rules for `takeback do`.
invariants:
  - name: keep-licence
    protect: [LICENSE]
