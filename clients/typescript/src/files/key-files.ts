/** Telling which files hold keys or passwords. The Python SDK has the same rules, in `key_files.py`. */

import { closeSync, openSync, readSync } from "node:fs";
import { basename } from "node:path";

const FOLDERS = new Set([".aws", ".azure", ".env", ".gnupg", ".kube", ".ssh"]);
const NAMES = [
  /\.env$|^\.env[._-]|^\.envrc|^\.dev\.vars$/i,
  /^id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)?$|\.(key|p8|p12|pfx|jks|keystore|ppk|kdbx|token|tfstate|tfstate\.backup)$/i,
  /^([._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|dockercfg|git-credentials|vault-token|s3cfg|boto|my\.cnf))$/i,
  /^(kubeconfig(\.ya?ml)?|token\.(json|pickle)|api[_-]?keys?\.txt)$/i,
  /^\.?(credentials|secrets)((\.\w+)?\.(json|toml|ya?ml|ini|tfvars))?$/i,
  /^(client_secret.*|application_default_credentials)\.json$/i,
];
const TOOL_LOGINS = /(^|\/)(\.docker\/config\.json|gh\/hosts\.yml)$/;
/** On a line of its own, as in a PEM file or a YAML block, or as a quoted value, as in a service account's JSON. */
const PRIVATE_KEY =
  /(^(\xef\xbb\xbf)?[ \t]*|[:=] ?["'])-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|^AGE-SECRET-KEY-1/m;
/** Code and prose may quote a key, and a run would break without them. */
const TEXT_ENDINGS = /\.(py|[cm]?[jt]sx?|go|rs|java|rb|sh|bash|md|rst)$/;
const HEAD_BYTES = 64 * 1024;

export function isKeyFolder(name: string): boolean {
  return FOLDERS.has(name);
}

/** Judges by the name, and else by whether the file holds a private key. */
export function isKeyFile(path: string): boolean {
  if (NAMES.some((name) => name.test(basename(path))) || TOOL_LOGINS.test(path)) return true;
  return !TEXT_ENDINGS.test(path) && PRIVATE_KEY.test(headOf(path));
}

function headOf(path: string): string {
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    const head = Buffer.allocUnsafe(HEAD_BYTES);
    return head.toString("latin1", 0, readSync(file, head));
  } catch {
    return ""; // Whoever goes on to read it will report that.
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
