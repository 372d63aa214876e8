# yaml-language-server: $schema=../schemas/profile.schema.json
name: local/careful
description: Runs the steps that the actor is sure of, and asks about the rest
gates:
  strategize: 0
  execute: 0
  decision: 0.8
  side_effects: 1
  fix: 1
  apply: 1
limits:
  max_decisions: 200
guards:
  deny_tools: [sql]
