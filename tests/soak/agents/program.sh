# A program that knows nothing of chidorid. It asks a model through the gateway, and reads a page of the site.
set -e
for stream in false true; do
  curl -sf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json" \
    -d '{"model": "test-model", "stream": '$stream', "messages": [{"role": "user", "content": "'"$(cat notes)"'"}]}' |
    grep -c '"ok"' >> replies
done
grep -c 1 replies
curl -sf -d ok "$1/page"
