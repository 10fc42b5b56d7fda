# A program that knows nothing of chidorid: `sh program.sh RUN SITE`. In each turn it asks a model through the gateway,
# reads a page and posts an order. Each request passes on the answer before it, and each answer is added to a file.
set -e
run=$1 site=$2 last="start 0"

keep() {
  last="$1 $2"
  echo "$last" >> answers
  sleep 0.05
}

ask() {
  reply=$(curl -sSf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
    -H "Content-Type: application/json" --data '{"model": "test-model", "messages": [{"role": "user", "content": "'"$run $1 $last"'"}]}')
  reply=${reply#*'"content": "'}
  keep "$1" "${reply%%'"'*}"
}

for turn in 1 2 3; do
  ask "prompt-$turn"
  page=$(curl -sSf --get --data-urlencode "text=$run get-$turn $last" "$site/page")
  keep "get-$turn" "$page"
  receipt=$(curl -sSf --data "$run post-$turn $last" "$site/order")
  keep "post-$turn" "$receipt"
done
cat answers
