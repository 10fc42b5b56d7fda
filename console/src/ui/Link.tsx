import type { ComponentProps, MouseEvent } from "react";
import { hrefOf, navigate } from "../lib/router";

interface LinkProps extends Omit<ComponentProps<"a">, "href"> {
  to: string;
  replace?: boolean;
}

/** A link within the console. It is a real link, so it can also be copied or opened in a new tab. */
export function Link({ to, replace, onClick, ...rest }: LinkProps) {
  function follow(event: MouseEvent<HTMLAnchorElement>) {
    onClick?.(event);
    if (event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to, { replace });
  }
  return <a href={hrefOf(to)} onClick={follow} {...rest} />;
}
