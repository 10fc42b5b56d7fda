import { IconButton } from "./Button";
import { toast } from "./Toasts";

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      toast("The browser did not allow copying. Select the text instead.", "bad");
    }
  }
  return <IconButton icon="copy" label={label} onClick={copy} />;
}
