# yaml-language-server: $schema=../schemas/action.schema.json
#
#   takeback run examples/add-tests.yaml ./some-repo --arg module=util.py
#
# It needs the `llm` extra and ANTHROPIC_API_KEY: see docs/reference/llm.md.
name: local/add-tests
description: Have a model write unit tests for a Python module
automation_profile: trusted
arguments:
  - {name: module, type: string, required: true, description: The path of the module to test}
actor: {type: llm, model: "anthropic:claude-sonnet-5-5"}
prompt: |
  Write unit tests for the module, with unittest, in a file named test_*.py that `python3 -m unittest` finds.
  Cover its public functions and their edge cases, and run the tests.
  If you find a bug, leave it as it is and report it in your summary.
invariants:
  - name: only-tests
    text: Only test files change
    protect: ["*.py", "!test_*.py", LICENSE]
  - {name: tests, text: The tests pass, command: python3 -B -m unittest, when: before_apply}
  - {name: no-litter, text: "Run Python with -B, so that it leaves no __pycache__"}
