"""One module for each thing that a caller can do with a plan, named as it is typed.

`accept` checks the request and commits what is to be done. `preview` answers a dry run. `carry_out` is what the
worker that holds the plan then does, which another repeats after a crash.
"""
