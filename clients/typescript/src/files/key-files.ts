/** Recognises the files that hold keys or passwords, so that they stay out of a run's source and workspace. */

import { closeSync, openSync, readSync } from "node:fs";
import { basename } from "node:path";
import * as rules from "../gen/capture-rules.js";
import { toBytes } from "./file-names.js";

export function isKeyFolder(name: string): boolean {
  return rules.KEY_FOLDERS.some((folder) => folder === name);
}

/** Returns whether the file is named like a key file, or else has a private key near its start. */
export function isKeyFile(path: string): boolean {
  const name = basename(path);
  if (rules.KEY_FILE_NAME.test(name) || rules.KEY_FILE_PATH.test(path)) return true;
  return !rules.CODE_OR_PROSE_NAME.test(name) && rules.PRIVATE_KEY.test(headOf(path));
}

function headOf(path: string): string {
  let file: number | undefined;
  try {
    file = openSync(toBytes(path), "r");
    const head = Buffer.allocUnsafe(rules.KEY_SEARCH_BYTES);
    return head.toString("latin1", 0, readSync(file, head));
  } catch {
    return ""; // The caller reports this when it reads the file.
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
