/** The calls that store data: `workspace` for the run's own files, and `memory` for values that outlive runs. */

import { withCaller } from "./caller.js";
import type { BranchOutcome } from "./children.js";
import { refuseUnknown } from "./options.js";

type Namespaced = { namespace?: string };

/** Reads a file as bytes. Throws `FileNotFoundError` if there is none. */
function read(path: string, options: { binary: true }): Promise<Uint8Array>;
/** Reads a file as text, or as bytes if it is not UTF-8. Throws `FileNotFoundError` if there is none. */
function read(path: string, options?: { binary?: boolean }): Promise<string | Uint8Array>;
function read(path: string, { binary, ...others }: { binary?: boolean } = {}): Promise<string | Uint8Array> {
  return call("workspace.read", { path, binary: binary || null }, others);
}

/** The run's own file tree, which the daemon stores. Paths are relative, and cannot leave the tree. */
export const workspace = {
  read,
  /** Creates or replaces a file. Its folders are created as needed. */
  write: (path: string, content: string | Uint8Array): Promise<void> => call("workspace.write", { path, content }),
  /** Returns the sorted paths of all files under a folder, by default the whole workspace. */
  list: (path = ""): Promise<string[]> => call("workspace.list", { path: path || null }),
  /** Deletes a file, and returns whether it existed. */
  delete: (path: string): Promise<boolean> => call("workspace.delete", { path }),
  /** Replaces this run's files with those of one of its branches, given as `chidori.branch` returned it. */
  adopt: (outcome: BranchOutcome): Promise<void> => call("workspace.adopt", { branch: outcome.branchId }),
};

/**
 * A key-value store that outlives runs, and that every run of the daemon sees. A `namespace` keeps a set of keys apart.
 * What a branch or a fork writes goes to an overlay of its own.
 */
export const memory = {
  /** Returns the value of a key, or null if there is none. */
  get: <T = unknown>(key: string, { namespace, ...others }: Namespaced = {}): Promise<T | null> =>
    call("memory.get", { key, namespace }, others),
  /** Stores a value under a key. */
  set: (key: string, value: unknown, { namespace, ...others }: Namespaced = {}): Promise<void> =>
    call("memory.set", { key, value, namespace }, others),
  /** Returns the keys that start with `prefix`, sorted. */
  list: (prefix = "", { namespace, ...others }: Namespaced = {}): Promise<string[]> =>
    call("memory.list", { prefix: prefix || null, namespace }, others),
  /** Deletes a key, and returns whether it existed. */
  delete: (key: string, { namespace, ...others }: Namespaced = {}): Promise<boolean> =>
    call("memory.delete", { key, namespace }, others),
  /** Deletes every key of the namespace, and returns how many there were. */
  clear: ({ namespace, ...others }: Namespaced = {}): Promise<number> => call("memory.clear", { namespace }, others),
};

function call<T>(name: string, args: object, others: object = {}): Promise<T> {
  return withCaller((caller) => {
    refuseUnknown(others);
    return caller.call(name, args);
  });
}
