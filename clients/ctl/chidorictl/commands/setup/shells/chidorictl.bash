# Completion for chidorictl.
_chidorictl() {
  local program=${1/#\~\//$HOME/} kind word flag=
  COMPREPLY=()
  [[ $2 == --*=* ]] && flag=${2%%=*}=
  {
    read -r kind
    case $kind in
      files) compopt -o default 2>/dev/null ;;
      folders) compopt -o dirnames 2>/dev/null ;;
    esac
    # bash inserts a word as it is, so each is quoted here.
    while IFS=$'\t' read -r word _; do
      printf -v word %q "$word"
      COMPREPLY+=("$flag$word")
    done
  } < <("$program" __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null </dev/null)
}
if type compopt >/dev/null 2>&1; then
  complete -F _chidorictl chidorictl
else # bash 3, as on macOS
  complete -o default -F _chidorictl chidorictl
fi
