# Completion for chidorictl.
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_chidorictl() {
  local program=${${(Q)words[1]}/#\~\//$HOME/} line
  local -a lines described
  lines=("${(@f)$($program __complete "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null </dev/null)}")
  compset -P 1 '--*='
  case $lines[1] in
    files) _files ;;
    folders) _files -/ ;;
    words)
      for line in "${(@)lines[2,-1]}"; do
        # _describe reads `word:description`, in which a backslash escapes.
        line=${${line//\\/\\\\}//:/\\:}
        described+=("${${line%$'\t'}/$'\t'/:}")
      done
      _describe -V chidorictl described
      ;;
  esac
}
compdef _chidorictl chidorictl
