import "./Dialog.css";
import { type ReactNode, type SyntheticEvent, useId, useLayoutEffect, useRef } from "react";
import { IconButton } from "./Button";

interface DialogProps {
  title: string;
  onClose(): void;
  children: ReactNode;
}

/** A modal dialog, which is open for as long as it is rendered. Its first field gets the focus. */
export function Dialog({ title, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();

  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    element?.querySelector<HTMLElement>("input:not([type=checkbox], [type=radio]), textarea")?.focus();
    // Closing it before it is removed gives the focus back to where it was.
    return () => element?.close();
  }, []);

  function closed(event: SyntheticEvent) {
    event.stopPropagation(); // React would pass the event on to a dialog around this one, which must stay open.
    onClose();
  }

  return (
    <dialog ref={dialog} className="dialog card" aria-labelledby={titleId} onClose={closed}>
      <div className="dialog-title">
        <h2 id={titleId}>{title}</h2>
        <IconButton icon="close" label="Close" onClick={onClose} />
      </div>
      {children}
    </dialog>
  );
}
