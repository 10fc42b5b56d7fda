# A program for `chidorictl exec`. It asks a model, uses the web, and changes a file.
set -e
curl -sSf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json" \
  -d '{"model": "echo", "messages": [{"role": "user", "content": "from the model"}]}' | grep -o "from the model" >> notes.txt
curl -sSf "$1/page" >> notes.txt
cat notes.txt
