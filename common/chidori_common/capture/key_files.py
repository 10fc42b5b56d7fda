"""Telling which files hold keys or passwords. The TypeScript SDK has the same rules, in `key-files.ts`."""

import re
from pathlib import Path

_FOLDERS = frozenset((".aws", ".azure", ".env", ".gnupg", ".kube", ".ssh"))
_NAME = re.compile(
    r"""
    .*\.env | \.env[._-].* | \.envrc.* | \.dev\.vars
    | id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)? | .*\.(key|p8|p12|pfx|jks|keystore|ppk|kdbx|token|tfstate|tfstate\.backup)
    | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|dockercfg|git-credentials|vault-token|s3cfg|boto|my\.cnf)
    | kubeconfig(\.ya?ml)? | token\.(json|pickle) | api[_-]?keys?\.txt
    | \.?(credentials|secrets)((\.\w+)?\.(json|toml|ya?ml|ini|tfvars))?
    | client_secret.*\.json | application_default_credentials\.json
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TOOL_LOGINS = ((".docker", "config.json"), ("gh", "hosts.yml"))
# On a line of its own, as in a PEM file or a YAML block, or as a quoted value, as in a service account's JSON.
_PRIVATE_KEY = re.compile(
    rb"""(^(\xef\xbb\xbf)?[ \t]*|[:=] ?["'])-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|^AGE-SECRET-KEY-1""",
    re.MULTILINE,
)
# Code and prose may quote a key, and a run would break without them.
_TEXT_ENDINGS = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|rb|sh|bash|md|rst)")
_HEAD_BYTES = 64 * 1024


def is_key_folder(name: str) -> bool:
    return name in _FOLDERS


def is_key_file(path: Path) -> bool:
    """Judge by the name, and else by whether the file holds a private key."""
    if _NAME.fullmatch(path.name) or path.parts[-2:] in _TOOL_LOGINS:
        return True
    if _TEXT_ENDINGS.fullmatch(path.suffix):
        return False
    try:
        with path.open("rb") as file:
            return bool(_PRIVATE_KEY.search(file.read(_HEAD_BYTES)))
    except OSError:  # Whoever goes on to read it will report that.
        return False
