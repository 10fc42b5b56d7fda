"""The rules of source capture that both Python and JavaScript apply. This is their only definition.

An agent that `node agent.js` starts is captured by the TypeScript SDK, on a machine that may have no Python. When
`chidorictl resume` takes that run over, it captures the same files in Python. If the two found different files, the
source would seem to have changed. So `make stubs` generates the JavaScript copies from this module, with
`scripts/generate-capture-rules`.

Write each pattern in the syntax that Python and JavaScript share. A rule that finds more or fewer files changes the
source of existing runs, whose `resume` then needs `--allow-source-change`.
"""

import re

# JavaScript and TypeScript imports.

# The files that are searched for imports.
CODE_ENDINGS = (".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs")
# A relative path after `from`, `import` or `require`. One inside a comment matches too, because an extra file in the
# source does less harm than a missing one.
RELATIVE_IMPORT = re.compile(
    r"""\b(?:from|import|require)\s*(?:\(\s*)?(?:/\*.*?\*/\s*)?["'`](\.\.?(?:/[^"'`\n\0]*)?)["'`]"""
)
# TypeScript imports a file by its compiled name, so `./a.js` may mean `a.ts`. These are tried in order.
COMPILED_FROM = ((".js", ".ts"), (".js", ".tsx"), (".jsx", ".tsx"), (".mjs", ".mts"))
# An import may leave out its ending. These are tried in order after the path, and then after `PATH/index`.
IMPLIED_ENDINGS = (*CODE_ENDINGS, ".json")

# Templates.

TEMPLATE_ENDINGS = (".j2", ".jinja", ".jinja2")
# The first argument of a call such as `chidori.template("a.md")`, in any language.
TEMPLATE_CALL = re.compile(r"""[tT]emplate\(\s*(?:ctx,\s*|Path\()?["'`]([^"'`\n\0{]{1,200})["'`]""")
# Any string that has a template's ending.
TEMPLATE_NAME = re.compile(r"""["'`]([^"'`\n\0{]{1,200}\.(?:j2|jinja2?))["'`]""")
# A Jinja tag that names another template.
TEMPLATE_INCLUDE = re.compile(r"""\{%[-+]?\s*(?:include|extends|import|from)\s+["']([^"'\n\0]{1,200})["']""")

# Key files, which stay out of a source and of a workspace.

KEY_FOLDERS = (".aws", ".azure", ".env", ".gnupg", ".kube", ".ssh")
KEY_FILE_NAME = re.compile(
    r"^(?:.*\.env|\.env[._-].*|\.envrc.*|\.dev\.vars"
    r"|id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)?|.*\.(key|p8|p12|pfx|jks|keystore|ppk|kdbx|token|tfstate|tfstate\.backup)"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|dockercfg|git-credentials|vault-token|s3cfg|boto|my\.cnf)"
    r"|kubeconfig(\.ya?ml)?|token\.(json|pickle)|api[_-]?keys?\.txt"
    r"|\.?(credentials|secrets)((\.\w+)?\.(json|toml|ya?ml|ini|tfvars))?"
    r"|client_secret.*\.json|application_default_credentials\.json)$",
    re.IGNORECASE | re.DOTALL,
)
# The login files of tools, whose names alone say nothing.
KEY_FILE_PATH = re.compile(r"(^|/)(\.docker/config\.json|gh/hosts\.yml)$")
# A private key on a line of its own, as in a PEM file or a YAML block, or as a quoted value, as in a service account's
# JSON. It is searched for in the first `KEY_SEARCH_BYTES` of a file, read as Latin-1.
PRIVATE_KEY = re.compile(
    r"""(^(\xef\xbb\xbf)?[ \t]*|[:=] ?["'])-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|^AGE-SECRET-KEY-1""",
    re.MULTILINE,
)
KEY_SEARCH_BYTES = 64 * 1024
# Code and prose are not searched for keys. They may quote one as an example, and a run would break without them.
CODE_OR_PROSE_NAME = re.compile(r".\.(py|[cm]?[jt]sx?|go|rs|java|rb|sh|bash|md|rst)$")
