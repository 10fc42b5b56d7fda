import { type Theme, useTheme } from "../lib/theme";
import { IconButton } from "./Button";

const ICONS = { system: "monitor", light: "sun", dark: "moon" } as const;
const NEXT: Record<Theme, Theme> = { system: "light", light: "dark", dark: "system" };

export function ThemeButton() {
  const [theme, choose] = useTheme();
  const label = `Theme: ${theme}. Switch to ${NEXT[theme]}`;
  return <IconButton icon={ICONS[theme]} label={label} onClick={() => choose(NEXT[theme])} />;
}
