import { useEffect, useEffectEvent } from "react";
import { createStore, useStore } from "./store";

export interface Shortcut {
  /** One key as `KeyboardEvent.key` names it, or two that are pressed in turn, such as `g r`. */
  keys: string;
  description: string;
  action(): void;
}

const SEQUENCE_MS = 1500;

const active = createStore<Shortcut[]>([]);
let previous = { key: "", at: 0 };

/** Bind keys while the component is shown. The help dialog lists them. */
export function useShortcut(keys: string, description: string, action: () => void): void {
  const act = useEffectEvent(action);
  useEffect(() => {
    const shortcut = { keys, description, action: () => act() };
    active.set([...active.get(), shortcut]);
    return () => active.set(active.get().filter((each) => each !== shortcut));
  }, [keys, description]);
}

export function useActiveShortcuts(): Shortcut[] {
  return useStore(active);
}

/** Move the focus to the next or the previous of the elements that match `selector`. */
export function moveFocus(selector: string, step: 1 | -1): void {
  const elements = [...document.querySelectorAll<HTMLElement>(selector)];
  const at = elements.findIndex((each) => each.contains(document.activeElement));
  elements[at < 0 ? 0 : at + step]?.focus();
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || isBusy(event.target)) return;
  const bound = (keys: string) => active.get().findLast((each) => each.keys === keys);
  const follows = event.timeStamp - previous.at < SEQUENCE_MS;
  const shortcut = (follows && bound(`${previous.key} ${event.key}`)) || bound(event.key);
  previous = { key: shortcut ? "" : event.key, at: event.timeStamp };
  if (shortcut) {
    event.preventDefault();
    shortcut.action();
  }
});

function isBusy(target: EventTarget | null): boolean {
  const isTyping = target instanceof Element && target.matches("input, textarea, select");
  return isTyping || document.querySelector("dialog[open]") !== null;
}
