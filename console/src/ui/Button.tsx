import "./Button.css";
import type { ComponentProps } from "react";
import { Icon, type IconName } from "./Icon";

export interface ButtonProps extends Omit<ComponentProps<"button">, "className"> {
  variant?: "plain" | "primary" | "danger" | "quiet";
  icon?: IconName;
}

export function Button({ variant = "plain", icon, children, ...rest }: ButtonProps) {
  return (
    <button type="button" className="button" data-variant={variant} {...rest}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function IconButton({ label, ...rest }: Omit<ButtonProps, "children"> & { icon: IconName; label: string }) {
  return <Button variant="quiet" aria-label={label} title={label} data-square {...rest} />;
}
