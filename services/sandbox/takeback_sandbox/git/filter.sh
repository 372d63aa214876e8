# Stands for each of git's filters in a sandbox, where the user's own may lack its program, its keys or its server.
# filter_kit.py describes the folder around this file.
#
# A form that is known is looked up. For any other, the user's command runs, once it has got the sample right.
# If neither works, git is made to fail: going on would leave the stored form in a working file, or the reverse.
set -u
kit=${0%/*}
known=$kit/$1
name=$2
lfs_objects=$3 # Empty unless the filter is Git LFS.
direction=$4
path=$5

git_dir=$(git rev-parse --git-common-dir) || exit
# The temporary folder is in memory, and a file may be large.
if [ -w "$git_dir" ]; then
  work=$(mktemp -d "$git_dir/filter.XXXXXX") || exit
else
  work=$(mktemp -d) || exit
fi
trap 'rm -rf "$work"' EXIT

hash_of() {
  sum=$(sha256sum) && echo "${sum%% *}"
}

hash_of_path() {
  printf %s "$path" | hash_of
}

# The functions that convert take a direction and a file, and on success leave the name of the result in $result.

look_up_for_this_path() {
  [ -d "$known/$1/$input_hash" ] && result=$known/$1/$input_hash/$(hash_of_path) && [ -f "$result" ]
}

# For a file that was moved or copied.
look_up_for_any_path() {
  for result in "$known/$1/$input_hash"/*; do
    [ -f "$result" ] && return
  done
  return 1
}

# Leaves the object's hash in $pointed_at.
is_lfs_pointer() {
  [ "$(wc -c <"$1")" -lt 1024 ] || return
  pointed_at=
  while IFS= read -r line; do
    case $line in
      "oid sha256:"*) pointed_at=${line#*:} ;;
      "version https://git-lfs"* | "size "* | ext-*) ;;
      *) return 1 ;; # Such as the markers of a conflict between two pointers.
    esac
  done <"$1"
  [ ${#pointed_at} = 64 ]
}

# Leaves the name of the object, or of where it belongs, in $object.
find_lfs_object() {
  rest=${1#??}
  for store in "$lfs_objects" "$git_dir/lfs/objects"; do
    object=$store/${1%"$rest"}/${rest%"${rest#??}"}/$1
    [ -f "$object" ] && return
  done
  return 1
}

# git-lfs itself would copy each file that it cleans into the sandbox's `.git`, and so into every checkpoint.
convert_as_lfs() {
  [ -n "$lfs_objects" ] || return
  result=$2
  if is_lfs_pointer "$2"; then
    [ "$1" = clean ] && return
    grep -qa '^ext-' "$2" && return 1
    find_lfs_object "$pointed_at" && result=$object
  elif [ "$1" = clean ] && [ -s "$2" ]; then
    result=$work/pointer
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' "$input_hash" "$(wc -c <"$2")" >"$result"
    if ! find_lfs_object "$input_hash" && [ -w "$git_dir" ] && ! only_compares; then
      mkdir -p "${object%/*}" && mv "$2" "$object"
    fi
  fi
}

own_setting() {
  git config --local --no-includes "filter.$name.$1" || git config --file "$kit/commands" "filter.$name.$1"
}

in_runner() {
  GIT_DIR=$kit/runner GIT_WORK_TREE=. GIT_INDEX_FILE=$work/index GIT_OBJECT_DIRECTORY=$work git "$@"
}

# Also takes the file's path. Git runs the command, since git knows `%f` and the protocol of a `process`.
run_own_command() {
  result=$work/result
  if command=$(own_setting process); then
    key=process
  else
    key=$1
    command=$(own_setting "$1")
  fi
  command="filter.own.$key=unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; ${command:-cat}"
  if [ "$1" = clean ]; then
    id=$(in_runner -c filter.own.required -c "$command" hash-object -w --stdin --path="$3" <"$2") &&
      in_runner cat-file blob "$id" >"$result"
  else
    id=$(in_runner hash-object -w --stdin --no-filters <"$2") &&
      in_runner -c filter.own.required -c "$command" cat-file --filters --path="$3" "$id" >"$result"
  fi
}

# Git may convert line ends on either side of a filter.
has_result() {
  [ "$(tr -d '\r' <"$result" | hash_of)" = "$(tr -d '\r' <"$1" | hash_of)" ]
}

# Without its key, a filter may well pass its input on and report success.
gets_the_sample_right() {
  sample=$known/sample
  passed=${TMPDIR:-/tmp}/.takeback-filter-$(printf %s "$known" | hash_of)
  [ -d "$sample" ] && [ ! -e "$passed" ] || return 0
  sample_path=$(cat "$sample/path")
  run_own_command clean "$sample/working" "$sample_path" && has_result "$sample/stored" || return
  run_own_command smudge "$sample/stored" "$sample_path" || return
  # Only a filter that strips something, and so leaves its own result alone, has no need to change it back.
  if has_result "$sample/stored"; then
    run_own_command clean "$sample/stored" "$sample_path" && has_result "$sample/stored" || return
  fi
  : >"$passed"
}

convert_with_own_command() {
  gets_the_sample_right && run_own_command "$1" "$2" "$path" || return
  [ -z "$lfs_objects" ] || ! is_lfs_pointer "$result"
}

convert() {
  input_hash=$(hash_of <"$2") || return
  look_up_for_this_path "$1" ||
    convert_as_lfs "$@" ||
    convert_with_own_command "$@" 2>"$work/errors" ||
    look_up_for_any_path "$1"
}

# Whether the git command that called this only asks if a file has changed, and stores nothing of it.
only_compares() {
  words=$(tr '\0' '\n' <"/proc/$PPID/cmdline" | sed -e 1d -e '/^-[cC]$/,+1d')
  case $(printf '%s\n' "$words" | grep -v '^-' | head -n 1) in
    status | diff-files | diff-index | ls-files | reset) ;;
    checkout | switch | restore) ! printf '%s\n' "$words" | grep -qx -e -m -e --merge -e -p -e --patch ;;
    *) return 1 ;;
  esac
}

# Git deletes a working file before it asks for the new content.
put_back() {
  [ ! -e "./$path" ] && git cat-file blob ":0:$path" >"$work/indexed" 2>/dev/null || return
  convert smudge "$work/indexed" || result=$known/opened/$(hash_of_path)
  [ -f "$result" ] && mkdir -p "$(dirname "./$path")" && cat "$result" >"./$path" || return
  case $(git --literal-pathspecs ls-files --stage -- "$path") in
    100755*) chmod +x "./$path" ;;
  esac
}

cat >"$work/input" || exit
if convert "$direction" "$work/input"; then
  cat "$result"
elif [ "$direction" = clean ] && only_compares; then
  echo "A changed file, $input_hash, which the $name filter cannot clean in this sandbox."
else
  grep -v -e '^fatal: ' -e '^error: external filter' "$work/errors" | head -n 5 >&2
  if [ -n "$lfs_objects" ]; then
    echo "takeback: This version of $path is in Git LFS, and was not downloaded when the sandbox was made." \
      "Run \`git lfs fetch\` for it in the real checkout, then start a new plan." >&2
  else
    echo "takeback: The git filter $name cannot $direction $path in this sandbox, which lacks its program or its key." \
      "Edit the file without git, or add the filter's folder to the resource's read_only folders." >&2
  fi
  [ "$direction" = clean ] || put_back
  exit 1
fi
