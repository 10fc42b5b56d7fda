import "./Toasts.css";
import { createStore, useStore } from "../lib/store";
import { Icon } from "./Icon";

interface Toast {
  id: number;
  message: string;
  tone: "good" | "bad";
}

const SHOWN_MS = { good: 3500, bad: 9000 };

const shown = createStore<Toast[]>([]);
let lastId = 0;

/** Say briefly how an action went. */
export function toast(message: string, tone: Toast["tone"] = "good"): void {
  const id = ++lastId;
  shown.set([...shown.get().slice(-2), { id, message, tone }]);
  setTimeout(() => shown.set(shown.get().filter((each) => each.id !== id)), SHOWN_MS[tone]);
}

export function Toasts() {
  return (
    <div className="toasts" role="status">
      {useStore(shown).map(({ id, message, tone }) => (
        <div key={id} className="toast card" data-tone={tone}>
          <Icon name={tone === "good" ? "check" : "alert"} />
          {message}
        </div>
      ))}
    </div>
  );
}
