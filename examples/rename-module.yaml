# yaml-language-server: $schema=../schemas/action.schema.json
#
#   takeback run examples/rename-module.yaml ./some-repo --arg new_name=helpers
name: local/rename-module
description: Rename a Python module and fix its imports
arguments:
  - {name: new_name, type: string, required: true, description: The module's new name}
  - {name: old_name, type: string, default: util, description: The module to rename}
steps:
  - name: move
    shell: |
      set -eu
      for name in "$ARG_OLD_NAME" "$ARG_NEW_NAME"; do
        case $name in '' | [0-9]* | *[!A-Za-z0-9_]*) echo "'$name' is not a module name"; exit 1 ;; esac
      done
      test ! -e "$ARG_NEW_NAME.py" || { echo "$ARG_NEW_NAME.py already exists"; exit 1; }
      mv "$ARG_OLD_NAME.py" "$ARG_NEW_NAME.py"
  - name: fix imports
    shell: |
      find . -name '.?*' -prune -o -name '*.py' -type f -exec sed -i -E \
        -e "s/^(\s*(from|import)\s+)$ARG_OLD_NAME\b/\1$ARG_NEW_NAME/" \
        -e "s/(^|[^A-Za-z0-9_.])$ARG_OLD_NAME\.([A-Za-z_])/\1$ARG_NEW_NAME.\2/g" {} +
  - name: note
    shell: echo "Renamed $ARG_OLD_NAME to $ARG_NEW_NAME." >> NOTES.md
    reads: [NOTES.md]
invariants:
  - {name: keep-licence, text: The licence stays as it is, protect: [LICENSE]}
