"""How the command line and the daemon describe a run of `chidorictl exec`, and a program's standard input."""

# A run of a command has no code to pin, so its source is one empty file of this name. Its arguments are the whole
# command line, from the program's name on.
ENTRY = "(command)"

# A command is also looked for in these folders of the project, and its own commands are looked for there first.
PROJECT_TOOLS = (".venv/bin", "venv/bin", "node_modules/.bin")

# A run's input holds piped standard input under one of these keys. Bytes that are not UTF-8 are kept as Latin-1, and
# not as base64, so that a secret among them is still found and replaced.
_STDIN_KEYS = {"$stdin": "utf-8", "$stdin_latin1": "latin-1"}


def stdin_as_input(data: bytes) -> dict[str, str]:
    try:
        return {"$stdin": data.decode()}
    except UnicodeDecodeError:
        return {"$stdin_latin1": data.decode("latin-1")}


def stdin_in(input: object) -> bytes:
    """Return the standard input that a run's input holds, which may be none."""
    for key, encoding in _STDIN_KEYS.items():
        if isinstance(input, dict) and isinstance(text := input.get(key), str):
            return text.encode(encoding, errors="replace")
    return b""
