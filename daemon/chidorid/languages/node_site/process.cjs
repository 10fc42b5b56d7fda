// What one process knows of its run: the latest instant, the seed, and whether the calling code is replayed.

const { createHash, randomBytes } = require("node:crypto");
const { closeSync, fstatSync, mkdirSync, openSync, readFileSync, readSync, writeSync } = require("node:fs");
const { basename, dirname } = require("node:path");
const { Clock, monotonicUs } = require("./clock.cjs");

const realNowMs = Date.now;
const TEST_RUNNER = /^(jest|vitest|_?mocha|ava|tap|tape|jasmine|playwright|tests?|.*[.-](test|spec))(\.[cm]?[jt]s)?$/;
// A shell is waiting on the clock if it starts one command this often between two outcomes, over at least this time.
const WAITING_STARTS = 3;
const WAITING_MS = 1000;
// No request gets its reply within this time, so the file need not be read more often.
const REREAD_US = 20;

// Whether this command line runs a test suite. Tests measure time, and must pass or fail as they do anywhere.
function runsTests(argv, execArgv) {
  if (isAgentsFile(execArgv)) return false;
  const name = basename(argv[1] ?? "");
  const runsTestScript = /^(npm|pnpm|yarn)(-cli)?(\.c?js)?$/.test(name) && argv.slice(2, 4).includes("test");
  return execArgv.includes("--test") || runsTestScript || TEST_RUNNER.test(name);
}

function isAgentsFile(execArgv) {
  return execArgv.some((word) => word.endsWith("/node_loader/register.mjs"));
}

// Follows the run's clock file, which the daemon rewrites before each reply of the gateway.
// Once an SDK has opened the run, only that SDK knows which code is inside a step. So its process takes the outcomes
// from it, and all other processes of the run turn to the real clock and to real randomness.
class Process {
  seed = "";
  name; // No other process of the run has this name.
  #file;
  #buffer;
  #seen = "";
  #readAt = -Infinity;
  #seq = 0;
  #instantMs = 0; // It stays 0 if the run has the real clock.
  #fileSeed = "";
  #hasSdk = false;
  #isInStep;
  #clock = new Clock();

  constructor(clockFile) {
    this.#file = openSync(clockFile, "r");
    this.#buffer = Buffer.alloc(fstatSync(this.#file).size);
    this.#readFile();
    this.name = this.#claimName(dirname(clockFile));
    // A command that an agent runs may be a benchmark, whose figures the model must be able to trust.
    if (this.#seq && process.env.CHIDORI_CLOCK_NESTED) this.clock()?.runInSteps();
    process.env.CHIDORI_CLOCK_NESTED = "1";
  }

  // What the SDK calls.

  attach(isInStep) {
    this.#isInStep = isInStep;
  }

  outcomeReceived(atMs, seed) {
    this.#instantMs = Math.max(this.#instantMs, atMs);
    if (!seed) return;
    this.#readFile(); // A seed in the file is an earlier one.
    this.seed = seed;
  }

  // What the replaced functions call.

  // Whether a replay would run the calling code again.
  isReplayed() {
    if (monotonicUs() - this.#readAt >= REREAD_US) this.#readFile();
    return !(this.#isInStep ? this.#isInStep() : this.#hasSdk);
  }

  // Returns the clock of the calling code, or undefined if that has the real one.
  clock() {
    if (!this.isReplayed() || !this.#instantMs) return undefined;
    this.#clock.follow(this.#instantMs * 1000);
    return this.#clock;
  }

  #readFile() {
    this.#readAt = monotonicUs();
    // A change is read until it is the same twice, since the daemon may be writing.
    let content = this.#content();
    if (content === this.#seen) return;
    for (let again = this.#content(); again !== content; again = this.#content()) content = again;
    const [seq, atMs, seed, hasSdk] = content.trim().split(" ");
    this.#seq = Number(seq);
    this.#hasSdk = hasSdk === "1";
    this.#instantMs = Math.max(this.#instantMs, Number(atMs));
    if (seed !== this.#fileSeed) this.seed = this.#fileSeed = seed;
    this.#seen = content;
  }

  #content() {
    readSync(this.#file, this.#buffer, 0, this.#buffer.length, 0);
    return this.#buffer.latin1Slice();
  }

  // Names the process by the latest outcome, its command, and how many like it have started since that outcome.
  #claimName(folder) {
    // Folders are left out, and so is the whole command of the agent's own file, since `verify` may change them.
    const words = isAgentsFile(process.execArgv) ? [] : [...process.execArgv, ...process.argv.slice(1)];
    const command = `${this.#seq} node ${JSON.stringify(words.map((word) => basename(word)))}`;
    const fileName = createHash("sha256").update(command).digest("hex").slice(0, 16);
    for (const place of [`${folder}/processes`, `/dev/shm/${basename(folder)}`]) {
      try {
        mkdirSync(place, { recursive: true });
        const { starts, sinceFirstMs } = countStart(`${place}/${fileName}`);
        if (this.#instantMs && starts >= WAITING_STARTS && sinceFirstMs >= WAITING_MS) {
          this.#clock.reach((this.#instantMs + sinceFirstMs) * 1000);
        }
        return `${command} ${starts}`;
      } catch {
        // The sandbox lets this process write in only one of the places.
      }
    }
    return randomBytes(16).toString("hex");
  }
}

// Appends a line with the time to a file. Returns which line that became, and how long ago the first was written.
function countStart(path) {
  const now = realNowMs();
  const own = `${now} ${randomBytes(8).toString("hex")}`;
  const file = openSync(path, "a", 0o600);
  try {
    writeSync(file, `${own}\n`);
  } finally {
    closeSync(file);
  }
  const lines = readFileSync(path, "latin1").split("\n");
  return { starts: lines.indexOf(own) + 1, sinceFirstMs: now - Number.parseInt(lines[0], 10) };
}

module.exports = { Process, runsTests };
