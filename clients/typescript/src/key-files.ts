/** Telling which files hold keys or passwords. The Python SDK has the same rules, in `key_files.py`. */

import { closeSync, openSync, readSync } from "node:fs";
import { basename } from "node:path";

const FOLDERS = new Set([".aws", ".azure", ".env", ".gnupg", ".kube", ".ssh"]);
const NAMES = [
  /\.env$|^\.env\.|^\.envrc|^\.dev\.vars$/i,
  /^id_(rsa|dsa|ecdsa|ed25519)(_sk)?$|\.(key|p12|pfx|jks|keystore|ppk|kdbx|token|tfstate|tfstate\.backup)$/i,
  /^([._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|dockercfg|git-credentials|vault-token)|kubeconfig)$/i,
  /^\.?(credentials|secrets)(\.(json|toml|ya?ml|ini))?$|^(client_secret.*|application_default_credentials)\.json$/i,
];
/** At the start of a line, as in a PEM file, or as the value in a cloud service account's JSON. */
const PRIVATE_KEY = /(^|"private_key": ?")-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----/m;
/** Code and prose may quote a key, and a run would break without them. */
const TEXT_ENDINGS = /\.(py|[cm]?[jt]sx?|go|rs|java|rb|sh|bash|md|rst)$/;
const HEAD_BYTES = 64 * 1024;

export function isKeyFolder(name: string): boolean {
  return FOLDERS.has(name);
}

/** Judges by the name, and else by whether the file holds a private key. */
export function isKeyFile(path: string): boolean {
  if (NAMES.some((name) => name.test(basename(path))) || /(^|\/)\.docker\/config\.json$/.test(path)) return true;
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
