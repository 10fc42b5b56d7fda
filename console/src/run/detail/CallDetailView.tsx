import { useQuery } from "@tanstack/react-query";
import { useContext, useState } from "react";
import type { Schemas } from "../../api/types";
import { dateTime, duration } from "../../lib/format";
import { Link } from "../../ui/Link";
import { Loaded, Notice } from "../../ui/States";
import { Visible } from "../../ui/Visible";
import { ActionsContext } from "../actions";
import { conversationAddress } from "../address";
import { TurnMessages } from "../conversation/Messages";
import { pairResults } from "../conversation/pairing";
import { useCallDetail } from "../data/queries";
import { useRunData } from "../data/runData";
import { type Call, type CallDetail, hasEnded, type Overview } from "../data/types";
import { usePieces } from "../data/useRun";
import { costOf, Marks } from "../parts/calls";
import { FileDiffs, WordDiff } from "../parts/Diff";
import { Facts, Section, tokensInFull } from "../parts/Facts";
import { LongText, Recorded } from "../parts/Long";
import { RunLink } from "../parts/RunLink";

export function CallDetailView({ run, call }: { run: Overview; call: Call }) {
  const query = useCallDetail(run.run_id, call);
  const OnCall = useContext(ActionsContext)?.OnCall;
  const payer = call.inherited ? ", paid by the run that this one was forked from" : "";
  return (
    <div className="stack">
      <div className="call-marks row">
        <Marks call={call} />
      </div>
      <Facts
        facts={[
          ["Cost", costOf(call) && costOf(call) + payer],
          ["Model", call.model],
          ["Tokens", call.token_usage && tokensInFull(call.token_usage)],
          ["Began", `${dateTime(call.timestamp)}${hasEnded(call) ? `, took ${duration(call.duration_ms)}` : ""}`],
          ["Approved by", call.approved_by],
          [
            "Child",
            call.child_id && call.child_id !== run.run_id && (
              <RunLink runId={call.child_id}>{call.child_label}</RunLink>
            ),
          ],
          ["Key", call.key && <Visible text={call.key} />],
          ["Result from", call.reused_seq && `call ${call.reused_seq} of the origin`],
          ["Made at", call.site && query.data?.code === null && <code>{call.site}</code>],
        ]}
      />
      <div className="call-actions">{OnCall && query.data && <OnCall run={run} detail={query.data} />}</div>
      <Loaded query={query}>{(detail) => <Body runId={run.run_id} call={call} detail={detail} />}</Loaded>
    </div>
  );
}

function Body({ runId, call, detail }: { runId: string; call: Call; detail: CallDetail }) {
  const data = useRunData();
  const [{ turn, error }, { seq }] = [detail, call];
  const printed = usePieces(seq)?.output;
  return (
    <>
      {detail.warning && <Notice>{detail.warning}</Notice>}
      {error && (
        <Section title="Error">
          <Notice tone={call.state === "failed" ? "bad" : "neutral"}>
            <p className="prose">
              {[error.type.replace(/^chidori\.|.*:/, ""), error.message].filter(Boolean).join(": ")}
            </p>
          </Notice>
          {error.traceback && <LongText text={error.traceback} />}
        </Section>
      )}
      {call.changed_files && (
        <Section title="Changed files">
          <FileDiffs
            queryKey={["run", runId, "call", seq, "changes", call.state]}
            read={(page) => data.changes(runId, seq, page)}
          />
        </Section>
      )}
      {turn && (
        <>
          {pairResults([{ ...turn, error: null }]).map((paired) => (
            <TurnMessages key={seq} paired={paired} />
          ))}
          <Link to={conversationAddress(runId, turn.conversation, seq)}>Show in the conversation</Link>
        </>
      )}
      {!turn && <Values detail={detail} />}
      {printed && !hasEnded(call) && (
        <Section title="Output so far">
          <LongText text={printed} />
        </Section>
      )}
      {detail.partial_text && (
        <Section title="Received before it broke off">
          <LongText text={detail.partial_text} />
        </Section>
      )}
      {detail.attempts.map((attempt, index) => (
        <Section key={index} title={`Attempt ${index + 1}, ${dateTime(attempt.timestamp)}`}>
          <LongText text={`${attempt.error}\n${attempt.partial_text}`.trim()} isShort />
        </Section>
      ))}
      {detail.reworded.map(({ path, diff }) => (
        <Section key={path} title={`Differed on replay: ${path}`}>
          <WordDiff text={diff} />
        </Section>
      ))}
      {detail.code && <Code code={detail.code} />}
      {error?.data && (
        <Section title="The error's data">
          <Recorded json={error.data} isShort />
        </Section>
      )}
      {turn && <Request runId={runId} detail={detail} />}
    </>
  );
}

function Values({ detail, titles = ["Arguments", "Result"] }: { detail: CallDetail; titles?: [string, string] }) {
  return (
    <>
      <Section title={titles[0]}>
        <Recorded json={detail.args} />
      </Section>
      {detail.result !== null && (
        <Section title={titles[1]}>
          <Recorded json={detail.result} />
        </Section>
      )}
    </>
  );
}

function Request({ runId, detail }: { runId: string; detail: CallDetail }) {
  const { wholeCall } = useRunData();
  const [isWhole, setWhole] = useState(false);
  const { seq, state } = detail.call;
  const whole = useQuery({
    queryKey: ["run", runId, "call", seq, "whole", state],
    queryFn: () => wholeCall?.(runId, seq) ?? detail,
    enabled: isWhole,
    staleTime: "static",
  });
  if (isWhole)
    return <Loaded query={whole}>{(found) => <Values detail={found} titles={["Request", "Reply"]} />}</Loaded>;
  return (
    <>
      <Values detail={detail} titles={["Settings", "About the reply"]} />
      {wholeCall && (
        <p>
          <button type="button" className="text-button" onClick={() => setWhole(true)}>
            Show the request as it was sent
          </button>
        </p>
      )}
    </>
  );
}

function Code({ code }: { code: Schemas["Code"] }) {
  return (
    <Section title="Source">
      <div className="file">
        <div className="file-title">
          <code>
            <Visible text={`${code.path}:${code.line}`} />
          </code>
          <span className="file-counts muted">{code.commit.slice(0, 10)}</span>
        </div>
        <div className="lines">
          {code.text.split("\n").map((text, index) => (
            <div key={index} data-kind={code.first_line + index === code.line ? "marked" : undefined}>
              <span className="line-number" data-number={code.first_line + index} />
              <span className="line-sign" />
              <span className="line-text">
                <Visible text={text} />
              </span>
            </div>
          ))}
        </div>
      </div>
    </Section>
  );
}
