# yaml-language-server: $schema=../schemas/invariant.schema.json
name: keep-licence
text: The licence stays as it is
protect: [LICENSE, "COPYING*"]
severity: required
when: each_decision
non_overridable: true
