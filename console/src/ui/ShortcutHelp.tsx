import "./ShortcutHelp.css";
import { useState } from "react";
import { useActiveShortcuts, useShortcut } from "../lib/shortcuts";
import { IconButton } from "./Button";
import { Dialog } from "./Dialog";

/** A button, and the dialog that lists the shortcuts of the current page. */
export function ShortcutHelp() {
  const [isOpen, setOpen] = useState(false);
  const shortcuts = useActiveShortcuts();
  useShortcut("?", "Show these shortcuts", () => setOpen(true));
  return (
    <span className="shortcut-help">
      <IconButton icon="keyboard" label="Keyboard shortcuts" onClick={() => setOpen(true)} />
      {isOpen && (
        <Dialog title="Keyboard shortcuts" onClose={() => setOpen(false)}>
          <dl>
            {shortcuts.map(({ keys, description }) => (
              <div key={keys}>
                <dt>{description}</dt>
                <dd className="row">
                  {keys.split(" ").map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </span>
  );
}
