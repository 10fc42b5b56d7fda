import type { Schemas } from "../api/types";
import { Badge, type Tone } from "../ui/Badge";
import { type Column, Table } from "../ui/Table";
import { Visible } from "../ui/Visible";
import { amount, type Kind, signed } from "./format";

type Measure = Schemas["MeasureSummary"];

const CONCLUSIONS: Record<Measure["conclusion"], { title: string; tone: Tone }> = {
  better: { title: "Better", tone: "good" },
  worse: { title: "Worse", tone: "bad" },
  unclear: { title: "Too close to call", tone: "neutral" },
  unchanged: { title: "Unchanged", tone: "neutral" },
};

function changeColumn(title: string, field: "change" | "noise" | "beyond_noise"): Column<Measure> {
  return { title, isNumeric: true, cell: (measure) => <Change change={measure[field]} kind={measure.kind} /> };
}

export function Measures({ summary, hasBaseline }: { summary: Schemas["BacktestSummary"]; hasBaseline: boolean }) {
  const columns: Column<Measure>[] = [
    { title: "Mean of a case", cell: ({ name }) => <Visible text={name} /> },
    { title: "Old", isNumeric: true, cell: ({ old_mean, kind }) => amount(old_mean, kind) },
    { title: "New", isNumeric: true, cell: ({ new_mean, kind }) => amount(new_mean, kind) },
    changeColumn("Change", "change"),
    ...(hasBaseline ? [changeColumn("Noise", "noise"), changeColumn("Beyond noise", "beyond_noise")] : []),
    {
      title: "Conclusion",
      cell: ({ conclusion }) => <Badge tone={CONCLUSIONS[conclusion].tone}>{CONCLUSIONS[conclusion].title}</Badge>,
    },
  ];
  const { measures, notes } = summary;
  return (
    <>
      {measures.length > 0 && (
        <Table label="Measures" columns={columns} rows={measures} keyOf={({ kind, name }) => `${kind} ${name}`} />
      )}
      <div className="muted small backtest-facts">
        {measures.length > 0 && (
          <p>
            Under each change is its 95% interval. A change is better or worse only if that leaves out zero.
            {hasBaseline && " Noise is how the unchanged code differed when it ran again, and only the rest counts."}
          </p>
        )}
        {notes.map((note) => (
          <p key={note}>
            <Visible text={note} />
          </p>
        ))}
      </div>
    </>
  );
}

function Change({ change, kind }: { change: Schemas["MeanChange"] | null; kind: Kind }) {
  if (!change) return "unknown";
  const { mean, interval } = change;
  return (
    <>
      <div>{signed(mean, kind)}</div>
      <div className="muted small">
        {interval ? `${signed(interval.low, kind)} to ${signed(interval.high, kind)}` : "one case"}
      </div>
    </>
  );
}
