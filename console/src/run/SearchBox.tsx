import { type KeyboardEvent, useEffect, useEffectEvent, useRef, useState } from "react";
import { number } from "../lib/format";
import { setQuery, useAddress } from "../lib/router";
import { useShortcut } from "../lib/shortcuts";
import { Icon } from "../ui/Icon";
import type { Match } from "./data/types";
import { rowIdOf } from "./timeline/TimelineTab";

const TYPING_MS = 200;
const MAX_CHARACTERS = 500;

/** Typing narrows the timeline to the calls that match. Enter opens the next of them, and with Shift the one before. */
export function SearchBox({ matches = [], isDone }: { matches?: Match[]; isDone: boolean }) {
  const { query } = useAddress();
  const text = query.get("q") ?? "";
  const [typed, setTyped] = useState<string | null>(null); // It is null once the address has it.
  const [step, setStep] = useState(0); // This is what Enter has asked for, until there is a match to go to.
  const field = useRef<HTMLInputElement>(null);
  const at = matches.findIndex((match) => rowIdOf(match) === query.get("call"));
  useShortcut("/", "Search this run", () => field.current?.select());

  function submit() {
    if (typed === null) return;
    setQuery({ q: typed, tab: null, call: null }, { replace: text !== "" });
    setTyped(null);
  }
  const submitLater = useEffectEvent(submit);
  useEffect(() => {
    if (typed === null) return;
    const timer = setTimeout(submitLater, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);

  useEffect(() => {
    if (!step || typed !== null || !(matches.length || isDone)) return;
    const match = matches.at(at < 0 ? Math.min(0, step) : (at + step) % matches.length);
    if (match) setQuery({ tab: null, notable: null, call: rowIdOf(match) }, { replace: at >= 0 });
    setStep(0);
  }, [step, typed, matches, isDone, at]);

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter" || !(typed ?? text)) return;
    event.preventDefault(); // Otherwise this same key would press the first button of a sheet that it opens.
    submit();
    setStep(event.shiftKey ? -1 : 1);
  }

  const tally = `${at < 0 ? "" : `${number(at + 1)} of `}${number(matches.length)}${isDone ? "" : "…"}`;
  return (
    <search className="run-search">
      <Icon name="search" size={14} />
      <input
        ref={field}
        type="search"
        aria-label="Search this run"
        placeholder="Search this run"
        maxLength={MAX_CHARACTERS}
        value={typed ?? text}
        onChange={(event) => setTyped(event.target.value)}
        onKeyDown={onKeyDown}
      />
      <output aria-label="Matches">{text && tally}</output>
    </search>
  );
}
