# The protocol's unary methods, as shell functions. Values are JSON text. docs/clients.md explains each call.

if ! command -v grpcurl >/dev/null; then
  echo "grpcurl is not found; install it, and if it is outside /usr add its folder to sandbox.read" >&2
  exit 1
fi

# rpc METHOD [FIELDS]: calls a method of HostCall with the run's token, and prints the response.
rpc() {
  response=$(printf '{"token": "%s"%s}' "$CHIDORI_RUN_TOKEN" "${2:+, $2}" |
    grpcurl -plaintext -max-msg-sz 134217728 -d @ "$CHIDORI_ADDR" "chidori.v1.HostCall/$1" 2>&1) || {
    # Exit code 73 is FAILED_PRECONDITION, which is no error here: the daemon wants this process to stop, for
    # instance because the run is only waiting.
    [ $? = 73 ] || printf '%s\n' "$response" >&2
    return 1
  }
  printf '%s\n' "$response"
}

# field NAME MESSAGE: prints a string field of the message. This relies on grpcurl printing one field per line.
field() { printf '%s\n' "$2" | sed -n "s/^ *\"$1\": \"\(.*\)\",\{0,1\}\$/\1/p"; }

# In protobuf's JSON, a `bytes` field is base64.
encode() { printf %s "$1" | base64 | tr -d '\n'; }
decode() { printf %s "$1" | base64 -d; }

# Prints the run's input.
open_run() {
  opened=$(rpc Open) || return
  decode "$(field input "$opened")"
}

# call FUNCTION ARGS [COMMAND...]: makes a call and prints its result. For a step or tool, the command does the
# work and prints a JSON value; it runs only if the journal has no result yet. A call that fails ends the run.
call() {
  answer=$(rpc Call "\"idle\": true, \"call\": {\"function\": \"$1\", \"args\": \"$(encode "$2")\"}") || return
  shift 2
  if [ -n "$(field seq "$answer")" ]; then
    : # The call already has an outcome, so there is nothing to run.
  elif result=$("$@"); then
    answer=$(complete_call "$answer" "\"result\": \"$(encode "$result")\"") || return
  else
    answer=$(complete_call "$answer" "\"failure\": {\"type\": \"Exit\", \"message\": \"exit code $?\"}") || return
  fi
  case $answer in
  *'"failure": {'*)
    failure="{\"type\": \"$(field type "$answer")\", \"message\": \"$(field message "$answer")\"}"
    rpc Finish "\"finish\": {\"failure\": $failure, \"cause_seq\": $(field seq "$answer")}" >/dev/null
    return 1
    ;;
  esac
  decode "$(field result "$answer")"
}

complete_call() { rpc Complete "\"completion\": {\"number\": $(field number "$1"), $2}"; }

# finish_run OUTPUT
finish_run() { rpc Finish "\"finish\": {\"output\": \"$(encode "$1")\"}" >/dev/null; }
