"""A project folder with every kind of file that an SDK must keep out of a workspace."""

import subprocess

_KEY = "-----BEGIN PRIVATE KEY-----"
_ORDINARY = {
    ".gitignore": "*.log\n!kept.log\nbuild/\n",
    "kept.log": "",
    "tracked.log": "",
    "src/credentials.py": f'HEADER = """\n{_KEY}"""',
    "tls/cert.pem": "-----BEGIN CERTIFICATE-----",
    "vendor/.gitignore": "cache",
}
_IGNORED = ["build/out.txt", "build/other.txt", "src/debug.log", "vendor/cache"]
_KEYS = {
    ".env": "",
    ".aws/config": "",
    ".netrc": "",
    "deploy/id_ed25519": "",
    "deploy/account.json": f'{{"private_key": "{_KEY}"}}',
    "deploy/values.yaml": f"tls:\n  key: |\n    {_KEY}\n",
    "deploy/wallet.json": f'{{"privateKey": "{_KEY}"}}',
    "deploy/secrets.prod.yaml": "",
    "deploy/age.txt": "# created: today\nAGE-SECRET-KEY-1",
    "deploy/id_rsa_work": "",
    "token.json": "",
    "deploy/windows.pem": f"\ufeff{_KEY}\r\n",
    "tls/server.pem": f"-----BEGIN CERTIFICATE-----\n{_KEY}\n",
}

# The files that a workspace must take, the summary of those left out, and two that a test adds with `--include`.
TAKEN = sorted(_ORDINARY)
SUMMARY = "13 with keys (.aws/, .env, .netrc, …), 3 git-ignored (build/, src/debug.log, vendor/cache)"
INCLUDE = ["build/out.txt", "tls/server.pem"]


def make(folder):
    """Fill the folder, make it a git repository, and return it."""
    for name, text in (_ORDINARY | dict.fromkeys(_IGNORED, "") | _KEYS).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for command in ("init -q", "init -q vendor", "add -f tracked.log"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder
