import { useSyncExternalStore } from "react";

/** A value that lives outside React, and that components can follow with `useStore`. */
export interface Store<T> {
  get(): T;
  set(value: T): void;
  subscribe(listener: () => void): () => void;
}

export function createStore<T>(initial: T): Store<T> {
  let current = initial;
  const listeners = new Set<() => void>();
  return {
    get: () => current,
    set(value) {
      current = value;
      for (const listener of listeners) listener();
    },
    subscribe(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

export function useStore<T>(store: Store<T>): T {
  return useSyncExternalStore(store.subscribe, store.get);
}

/** A text that is kept over a reload and shared by all tabs. If the browser refuses storage, it lasts for this page. */
export function createKeptStore(key: string): Store<string | null> {
  const store = createStore(withStorage((storage) => storage.getItem(key)));
  addEventListener("storage", (event) => {
    if (event.key === key) store.set(event.newValue);
  });
  return {
    ...store,
    set(value) {
      withStorage((storage) => (value === null ? storage.removeItem(key) : storage.setItem(key, value)));
      store.set(value);
    },
  };
}

function withStorage<T>(action: (storage: Storage) => T): T | null {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}
