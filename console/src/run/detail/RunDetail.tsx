import { cost, count, dateTime, dollars } from "../../lib/format";
import { Link } from "../../ui/Link";
import { Notice } from "../../ui/States";
import { callAddress } from "../address";
import type { Overview } from "../data/types";
import { WordDiff } from "../parts/Diff";
import { Facts, Section, tokensInFull } from "../parts/Facts";
import { LongText, Recorded } from "../parts/Long";

/** The run's own input and outcome, its warnings, and what it spent on each model. */
export function RunDetail({ run }: { run: Overview }) {
  return (
    <div className="stack">
      {run.status === "failed" && (
        <Section title="Error">
          <LongText text={[run.error, run.traceback].filter(Boolean).join("\n\n")} />
        </Section>
      )}
      {run.divergence?.diff && (
        <Section title={`Differed on replay: ${run.divergence.path}`}>
          <WordDiff text={run.divergence.diff} />
        </Section>
      )}
      <Section title="Input">
        <Recorded json={run.input} />
      </Section>
      {run.status === "completed" && (
        <Section title="Output">
          <Recorded json={run.output} />
        </Section>
      )}
      {run.warnings.length > 0 && (
        <Section title="Warnings">
          {run.warnings.map(({ seq, message }, index) => (
            <Notice key={index}>
              <p>
                {seq > 0 && <Link to={callAddress(run.run_id, seq)}>Call {seq}</Link>} {message}
              </p>
            </Notice>
          ))}
        </Section>
      )}
      {run.unread_signals.map((signal, index) => (
        <Section key={index} title={`Unread signal ${signal.name}, from ${signal.sender}`}>
          <Recorded json={String(signal.payload)} isShort />
        </Section>
      ))}
      {run.models.map((each) => (
        <Section key={each.model} title={each.model}>
          <p>{`${cost(each)} for ${count(each.requests, "request")}: ${tokensInFull(each.token_usage)}`}</p>
        </Section>
      ))}
      <Section title="Settings">
        <Facts
          facts={[
            ["Created", dateTime(run.created_at)],
            ["Default model", run.model],
            ["Policy", [run.profile, run.policy].filter(Boolean).join(", ")],
            ["Budget", run.budget_usd !== null && dollars(run.budget_usd)],
            ["Sandbox", run.isolation.join(", ")],
            ["Queue", run.queue],
            ["Key", run.key],
            ["Version", run.version],
          ]}
        />
      </Section>
    </div>
  );
}
