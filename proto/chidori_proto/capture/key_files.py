"""Telling which files hold keys or passwords. The TypeScript SDK has the same rules, in `key-files.ts`."""

import re
from pathlib import Path

_FOLDERS = frozenset((".aws", ".azure", ".env", ".gnupg", ".kube", ".ssh"))
_NAME = re.compile(
    r"""
    .*\.env | \.env\..* | \.envrc.* | \.dev\.vars
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | .*\.(key|p12|pfx|jks|keystore|ppk|kdbx|token|tfstate|tfstate\.backup)
    | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|dockercfg|git-credentials|vault-token) | kubeconfig
    | \.?(credentials|secrets)(\.(json|toml|ya?ml|ini))? | client_secret.*\.json | application_default_credentials\.json
    """,
    re.VERBOSE | re.IGNORECASE,
)
# At the start of a line, as in a PEM file, or as the value in a cloud service account's JSON.
_PRIVATE_KEY = re.compile(rb'(^|"private_key": ?")-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----', re.MULTILINE)
# Code and prose may quote a key, and a run would break without them.
_TEXT_ENDINGS = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|rb|sh|bash|md|rst)")
_HEAD_BYTES = 64 * 1024


def is_key_folder(name: str) -> bool:
    return name in _FOLDERS


def is_key_file(path: Path) -> bool:
    """Judge by the name, and else by whether the file holds a private key."""
    if _NAME.fullmatch(path.name) or path.parts[-2:] == (".docker", "config.json"):
        return True
    if _TEXT_ENDINGS.fullmatch(path.suffix):
        return False
    try:
        with path.open("rb") as file:
            return bool(_PRIVATE_KEY.search(file.read(_HEAD_BYTES)))
    except OSError:  # Whoever goes on to read it will report that.
        return False
