import "./FilterBar.css";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { type SubmitEvent, useRef, useState } from "react";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import { capitalized, number } from "../lib/format";
import { useShortcut } from "../lib/shortcuts";
import { Badge } from "../ui/Badge";
import { Button } from "../ui/Button";
import { Checkbox } from "../ui/Field";
import { Icon } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Visible } from "../ui/Visible";
import { changeFilters, type Filters, forApi, isFiltered, PERIODS, STATUSES, type Status } from "./filters";

interface Props {
  filters: Filters;
}

export function FilterBar({ filters, isLive }: Props & { isLive: boolean }) {
  return (
    <search className="filters stack">
      <StatusFilter filters={filters} isLive={isLive} />
      <div className="filters-fields row">
        <AgentFilter filters={filters} />
        <TimeFilter filters={filters} />
        <LabelFilter filters={filters} />
        <Checkbox checked={filters.children} onChange={(on) => changeFilters({ children: on ? "1" : null })}>
          Child runs
        </Checkbox>
        {isFiltered(filters) && <Link to="/runs">Clear filters</Link>}
      </div>
    </search>
  );
}

/** Only the filters that say whose runs are meant. */
export function OwnerFilters({ filters }: Props) {
  return (
    <search className="filters-fields row">
      <AgentFilter filters={filters} />
      <LabelFilter filters={filters} />
    </search>
  );
}

/** On a phone, the page's filter fields are folded away until this button is pressed. */
export function FiltersButton({ filters: { agent, label, within, since, until, children } }: Props) {
  const [isOpen, setOpen] = useState(false);
  const inUse = [agent, ...label, within || since || until, children].filter(Boolean).length;
  return (
    <span className="filters-button">
      <Button variant={inUse ? "plain" : "quiet"} icon="filter" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        Filters{inUse > 0 && <Badge tone="accent">{inUse}</Badge>}
      </Button>
    </span>
  );
}

function StatusFilter({ filters, isLive }: Props & { isLive: boolean }) {
  const anyStatus = { ...filters, status: [] };
  const { data: counts } = useQuery({
    queryKey: ["run-counts", anyStatus],
    queryFn: ({ signal }) => body(api.GET("/v1/run-counts", { params: { query: forApi(anyStatus) }, signal })),
    refetchInterval: isLive && POLL_MS,
    placeholderData: keepPreviousData,
  });
  const chosen = filters.status;
  const toggled = (status: Status) =>
    chosen.includes(status) ? chosen.filter((each) => each !== status) : [...chosen, status];
  const chip = (title: string, total: number | undefined, isOn: boolean, status: Status[]) => (
    <button key={title} type="button" aria-pressed={isOn} onClick={() => changeFilters({ status })}>
      {title} <span data-zero={!total}>{total === undefined ? "–" : number(total)}</span>
    </button>
  );
  return (
    <fieldset className="filters-statuses" aria-label="Status">
      {chip("All", counts?.total, !chosen.length, [])}
      {STATUSES.map((status) =>
        chip(capitalized(status), counts?.by_status[status], chosen.includes(status), toggled(status)),
      )}
    </fieldset>
  );
}

function AgentFilter({ filters: { agent } }: Props) {
  const { data } = useQuery({
    queryKey: ["agent-names"],
    queryFn: ({ signal }) => body(api.GET("/v1/agents", { params: { query: { limit: 1000 } }, signal })),
  });
  const names = new Set([...(data?.agents.map(({ name }) => name) ?? []), agent].filter(Boolean));
  return (
    <select aria-label="Agent" value={agent} onChange={(event) => changeFilters({ agent: event.target.value })}>
      <option value="">Any agent</option>
      {Array.from(names, (name) => (
        <option key={name} value={name}>
          {name}
        </option>
      ))}
    </select>
  );
}

function TimeFilter({ filters: { within, since, until } }: Props) {
  const isRange = within === "range" || Boolean(!within && (since || until));
  const bound = (name: "since" | "until", label: string, at: string) => (
    <input
      type="datetime-local"
      aria-label={label}
      value={localTime(at)}
      onChange={({ target }) =>
        changeFilters({ within: "range", [name]: target.value && new Date(target.value).toJSON() }, { replace: true })
      }
    />
  );
  return (
    <>
      <select
        aria-label="Started"
        value={isRange ? "range" : within}
        onChange={(event) => changeFilters({ within: event.target.value, since: null, until: null })}
      >
        <option value="">Any time</option>
        {PERIODS.map(({ name, title }) => (
          <option key={name} value={name}>
            {title}
          </option>
        ))}
        <option value="range">Between…</option>
      </select>
      {isRange && bound("since", "Started from", since)}
      {isRange && bound("until", "Started before", until)}
    </>
  );
}

function LabelFilter({ filters: { label: labels } }: Props) {
  const [typed, setTyped] = useState("");
  const field = useRef<HTMLInputElement>(null);
  useShortcut("/", "Filter by a label", () => field.current?.focus());

  function add(event: SubmitEvent) {
    event.preventDefault();
    const key = typed.slice(0, typed.indexOf("=") + 1);
    changeFilters({ label: [...labels.filter((each) => !each.startsWith(key)), typed] }); // A key has one value.
    setTyped("");
  }

  return (
    <>
      <form onSubmit={add}>
        <input
          ref={field}
          aria-label="Label"
          placeholder="Label: key=value"
          title="KEY=VALUE, such as customer=42"
          pattern="[^=]+=.+"
          required
          autoCapitalize="off"
          enterKeyHint="search"
          value={typed}
          onChange={(event) => setTyped(event.target.value)}
        />
      </form>
      {labels.map((label) => (
        <Button
          key={label}
          aria-label={`Remove the filter ${label}`}
          onClick={() => changeFilters({ label: labels.filter((each) => each !== label) })}
        >
          <span className="truncate">
            <Visible text={label} />
          </span>
          <Icon name="close" size={13} />
        </Button>
      ))}
    </>
  );
}

/** Write a time as a `datetime-local` field wants it: in the browser's zone, which is left out. */
function localTime(at: string): string {
  const time = new Date(at);
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 16) ?? "";
}
