// The summary, the branches and the source; and the page that holds them all.

const STATUS_TONES = { completed: "good", failed: "bad", diverged: "bad", cancelled: "plain" };
const EVENTS = {
  run_start: "the run started",
  resume_source_change: "resumed with changed source",
  upgrade: "upgraded",
  branch_fork: "forked",
  branch_resume: "resumed",
  branch_rerun: "rerun",
};

const statusBadge = (status) => badge([STATUS_TONES[status] ?? "warn", status]);
const figures = (pairs) => h("dl.figures", Object.entries(pairs).map(([name, value]) => h("div", h("dt", name), h("dd", String(value)))));

function summary() {
  const { run } = contents;
  const value = (title, text) => h("div", h("h4", title), recorded("pre.value", text));
  const line = (tag, cells) => h("tr", cells.map((cell) => h(tag, cell)));
  const models = [line("th", ["Model", "Requests", "Tokens", "Cost"]), run.models.map((model) => line("td", model))];
  const warning = ({ seq, message }) => h("li", seq && [seqLink(seq), " "], message);
  return h(
    "header",
    h("h1", run.id, statusBadge(run.status), h("small", joined(run.agent, run.started, run.origin))),
    figures({
      Calls: run.calls,
      Cost: run.cost,
      Tokens: run.tokens,
      "Running time": run.took,
      Crashes: run.crashes,
      Approvals: run.approvals,
    }),
    h("div.pair", value("Input", run.input), run.outcome && value(run.status === "completed" ? "Output" : "Why it stopped", run.outcome)),
    run.changed && h("p.note", `Changed files: ${run.changed}`),
    run.models.length && h("details.models", h("summary", `Cost by model: ${run.models.map(([name]) => name).join(", ")}`), h("table", models)),
    run.warnings.length && batched(h("ul.warnings"), run.warnings, warning, 5),
  );
}

function branchesSection() {
  const attempt = (each) =>
    h(
      "div.card.branch",
      h("h3", each.label, each.rerun && h("small", `rerun ${each.rerun}`), statusBadge(each.status)),
      figures({ Cost: each.cost, Tokens: each.tokens, Calls: each.calls, Time: each.took }),
      each.outcome && recorded("pre.value", each.outcome),
      each.rerun && h("p.note", "Its calls are in a page of their own: ", h("code", `chidorictl report ${each.id}`)),
    );
  const fork = ({ seq, attempts }) => h("div", h("p.note", "Forked at ", seqLink(seq)), h("div.rivals", attempts.map(attempt)));
  return contents.forks.length && section("branches", "Branches", "", batched(h("div"), contents.forks, fork, 10));
}

function drawDiff(number) {
  const lines = contents.texts[number].replace(/^--- .*\n\+\+\+ .*\n/, "").replace(/\n$/, "").split("\n");
  const tones = { "+": "div.added", "-": "div.removed", "@": "div.hunk" };
  return batched(h("pre.diff"), lines, (line) => h(tones[line[0]] ?? "div", line || " "), 1000);
}

function drawChange({ path, kind, diff }, index) {
  const element = h("details", h("summary", h("code", path), h("small", kind)));
  const fill = () => element.open && element.children.length === 1 && element.append(drawDiff(diff));
  element.ontoggle = fill;
  element.open = kind === "changed" && index < 5;
  fill();
  return element;
}

function sourceSection() {
  const commit = ({ id, event, ran, changes }) =>
    h("div.commit", h("p", h("code", id), EVENTS[event] ?? event, h("small", ran)), batched(h("div"), changes, drawChange, 20));
  const chain = ({ name, commits }) => h("div.card.chain", h("h3", name), commits.map(commit));
  return contents.chains.length && section("source", "Source", "", batched(h("div"), contents.chains, chain, 20));
}

function themeButton() {
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  return button("theme", "Light / dark", () => (root.dataset.theme = isDark() ? "light" : "dark"));
}

const sections = [timelineSection(), branchesSection(), conversationsSection(), sourceSection()].filter(Boolean);
const links = sections.map(({ id, firstChild }) => Object.assign(h("a", firstChild.firstChild.data), { href: `#${id}` }));
document.body.append(h("nav", h("b", "chidorid run report"), links, themeButton()), h("main", summary(), sections));
