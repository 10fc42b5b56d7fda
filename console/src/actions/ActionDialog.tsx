import { useMutation } from "@tanstack/react-query";
import { type ReactNode, type SubmitEvent, useState } from "react";
import { Button, type ButtonProps } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/States";
import { toast } from "../ui/Toasts";

/** Does something, and returns a sentence that says what was done. */
export type Action = () => Promise<string>;

interface ActionDialogProps {
  title: string;
  confirm: string;
  isDestructive?: boolean;
  action: Action;
  onClose(): void;
  children: ReactNode;
}

/** A form in a dialog. If its action is refused, it stays open with what was typed, and says why. */
export function ActionDialog({ title, confirm, isDestructive, action, onClose, children }: ActionDialogProps) {
  const { mutate, error, isPending } = useMutation({
    mutationFn: action,
    onSuccess(done) {
      toast(done);
      onClose();
    },
  });

  function submit(event: SubmitEvent) {
    event.preventDefault();
    mutate();
  }

  return (
    <Dialog title={title} onClose={onClose}>
      <form className="stack" onSubmit={submit}>
        {children}
        <ErrorNotice error={error} />
        <div className="dialog-buttons">
          <Button onClick={onClose}>Go back</Button>
          <Button type="submit" variant={isDestructive ? "danger" : "primary"} disabled={isPending}>
            {confirm}
          </Button>
        </div>
      </form>
    </Dialog>
  );
}

export function DialogButton({ dialog, ...rest }: ButtonProps & { dialog(close: () => void): ReactNode }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button aria-haspopup="dialog" onClick={() => setOpen(true)} {...rest} />
      {isOpen && dialog(() => setOpen(false))}
    </>
  );
}

/** A button that acts at once, and reports in a toast. */
export function ActionButton({ action, ...rest }: ButtonProps & { action: Action }) {
  const { mutate, isPending } = useMutation({
    mutationFn: action,
    onSuccess: (done) => toast(done),
    onError: (error) => toast(error.message, "bad"),
  });
  // Disabling the button would take the keyboard's focus from it.
  return <Button aria-busy={isPending} onClick={() => isPending || mutate()} {...rest} />;
}
