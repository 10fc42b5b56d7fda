/**
 * File names that are not UTF-8, as text that the protocol can carry.
 *
 * Each byte that is not part of a UTF-8 character is written as a NUL and two hex digits. No real name holds a NUL.
 */

import { isUtf8 } from "node:buffer";

export function toText(name: Buffer): string {
  if (isUtf8(name)) return name.toString();
  let text = "";
  for (let start = 0; start < name.length; ) {
    const length = [1, 2, 3, 4].find((each) => isUtf8(name.subarray(start, start + each)));
    text += length ? name.toString("utf8", start, start + length) : `\0${name.toString("hex", start, start + 1)}`;
    start += length ?? 1;
  }
  return text;
}

export function toBytes(text: string): Buffer {
  const [first = "", ...escaped] = text.split("\0");
  const rest = escaped.flatMap((part) => [Buffer.from(part.slice(0, 2), "hex"), Buffer.from(part.slice(2))]);
  return Buffer.concat([Buffer.from(first), ...rest]);
}

export function isEscaped(text: string): boolean {
  return text.includes("\0");
}

/** Splits what `git -z` prints into names. */
export function namesIn(listing: Buffer): string[] {
  const names = listing.toString("latin1").split("\0").filter(Boolean);
  return names.map((name) => toText(Buffer.from(name, "latin1")));
}
