/** The calls that store data: `workspace` for the run's own files, and `memory` for values that outlive runs. */

import { InvalidValue } from "../errors.js";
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
 * Replaces the value of a key with `fn(value)`, atomically across runs, and returns the new value. `fn` gets null if the
 * key is missing.
 *
 * `fn` is called again if another run changes the key meanwhile, and on replay. So it must have no side effect, and must
 * give the same result for the same value. If it throws, nothing is written.
 */
function update<T = unknown>(
  key: string,
  fn: (value: T | null) => T | Promise<T>,
  { namespace, ...others }: Namespaced = {},
): Promise<T> {
  return withCaller(async (caller) => {
    refuseUnknown(others);
    for (;;) {
      const old = await caller.call<{ value: T | null; version: string }>("memory.get_versioned", { key, namespace });
      const value = await fn(old.value);
      // A function that changes its argument and forgets to return it would otherwise wipe the key.
      if (value === undefined) throw new InvalidValue("the function of memory.update must return the new value");
      if (await caller.call("memory.compare_and_set", { key, value, version: old.version, namespace })) return value;
    }
  });
}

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
  update,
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
