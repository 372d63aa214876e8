#!/bin/sh
# Tells Takeback that a tool call begins or has finished, and waits for the answer.
#
#   hook begin | hook finish                    a coding agent's JSON on standard input
#   hook begin line | hook finish line STATUS   a shell's command line on standard input, for `begin`
#
# Agents run a call whose hook has failed, unless it exits with 2. So every failure does.

fail() {
  printf 'Takeback: %s\n' "$1" >&2
  exit 2
}
trap 'fail "the hook was interrupted."' HUP INT PIPE TERM

PATH=/usr/bin:/bin
call=/dev/shm/.takeback-call-$$
if [ "${1-} ${2-}" = "finish line" ]; then
  exec </dev/null
fi
cat >"$call" || fail "the call cannot be recorded. Free some space in /dev/shm."
mkfifo "$call.answer" || fail "the call cannot be recorded. Free some space in /dev/shm."
# With both ends open, the read waits for an answer however long that takes.
command exec 3<>"$call.answer" || fail "the call cannot be recorded."
echo "$$ $*" >/etc/takeback/requests || fail "the call cannot be recorded."
read -r verdict text <&3 || fail "the call got no answer."

[ "$verdict" = yes ] || fail "$text"
[ -z "$text" ] || printf '%s\n' "$text"
