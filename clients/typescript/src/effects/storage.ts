/** The run's own files, and values that outlive runs. */

import { calling } from "./caller.js";
import { refuseUnknown } from "./options.js";

type Namespaced = { namespace?: string };

/** Text; or bytes if it was written as bytes, is not UTF-8, or `binary` is set. Throws `FileNotFoundError`. */
function read(path: string, options: { binary: true }): Promise<Uint8Array>;
function read(path: string, options?: { binary?: boolean }): Promise<string | Uint8Array>;
function read(path: string, { binary, ...others }: { binary?: boolean } = {}): Promise<string | Uint8Array> {
  return call("workspace.read", { path, binary: binary || null }, others);
}

/** A file tree that is kept in the daemon's store. Paths are relative, and cannot leave it. */
export const workspace = {
  read,
  /** Create or replace a file. Folders need no making. */
  write: (path: string, content: string | Uint8Array): Promise<void> => call("workspace.write", { path, content }),
  /** The paths of all files under a folder, sorted. */
  list: (path = ""): Promise<string[]> => call("workspace.list", { path: path || null }),
  /** Whether there was such a file. */
  delete: (path: string): Promise<boolean> => call("workspace.delete", { path }),
};

/** A branch or a fork writes to an overlay of its own. */
export const memory = {
  /** Null if there is no such key. */
  get: <T = unknown>(key: string, { namespace, ...others }: Namespaced = {}): Promise<T | null> =>
    call("memory.get", { key, namespace }, others),
  set: (key: string, value: unknown, { namespace, ...others }: Namespaced = {}): Promise<void> =>
    call("memory.set", { key, value, namespace }, others),
  /** The keys, sorted. */
  list: (prefix = "", { namespace, ...others }: Namespaced = {}): Promise<string[]> =>
    call("memory.list", { prefix: prefix || null, namespace }, others),
  /** Whether there was such a key. */
  delete: (key: string, { namespace, ...others }: Namespaced = {}): Promise<boolean> =>
    call("memory.delete", { key, namespace }, others),
  /** How many keys there were. */
  clear: ({ namespace, ...others }: Namespaced = {}): Promise<number> => call("memory.clear", { namespace }, others),
};

function call<T>(name: string, args: object, others: object = {}): Promise<T> {
  return calling((caller) => {
    refuseUnknown(others);
    return caller.call(name, args);
  });
}
