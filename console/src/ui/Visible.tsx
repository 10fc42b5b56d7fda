import "./Visible.css";

// Controls other than tab and line feed, characters that are drawn as nothing or as a blank, and those that reorder
// text. The one selector that directly follows an emoji only chooses how it is drawn.
const INVISIBLE =
  /((?:(?![\t\n ]|(?<=\p{Extended_Pictographic})\ufe0f)[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\u{1d159}])+)/u;

/** Text from a run, with each character that a person could not see written as its code point. */
export function Visible({ text }: { text: string }) {
  return text.split(INVISIBLE).map((part, index) =>
    index % 2 ? (
      // biome-ignore lint/suspicious/noArrayIndexKey: The parts of a text have no identity but their order.
      <span key={index} className="invisible-characters" title="Invisible characters">
        {Array.from(part, codePoint).join(" ")}
      </span>
    ) : (
      part
    ),
  );
}

function codePoint(character: string): string {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}
