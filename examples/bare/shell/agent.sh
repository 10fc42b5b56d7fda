# A durable agent with no SDK: it reaches the daemon through grpcurl.
set -eu
. "$(dirname "$0")/chidori.sh"

draw_ticket() {
  echo "drawing a ticket" >&2
  echo "\"$(od -An -N8 -tx1 /dev/urandom | tr -d ' ')\""
}

topic=$(open_run)
ticket=$(call step '{"name": "ticket"}' draw_ticket)
reply=$(call prompt "{\"messages\": [{\"role\": \"user\", \"content\": $topic}]}")
verdict=$(call input '{"prompt": "Publish it?"}')
finish_run "{\"ticket\": $ticket, \"reply\": $reply, \"verdict\": $verdict}"
