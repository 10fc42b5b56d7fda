// Replaces Node's clock and sources of randomness, unless this process or thread is one that keeps the real ones.

const { syncBuiltinESMExports } = require("node:module");
const { isMainThread } = require("node:worker_threads");
const clockFunctions = require("./clock-functions.cjs");
const { Process, runsTests } = require("./process.cjs");
const randomFunctions = require("./random-functions.cjs");

function install() {
  if (runsTests(process.argv, process.execArgv)) {
    delete process.env.CHIDORI_CLOCK; // The processes that the tests start are left alone too.
    return;
  }
  let current;
  try {
    current = new Process(process.env.CHIDORI_CLOCK);
  } catch {
    return; // The run has ended, or another sandbox hides its file from this process.
  }
  // The SDK looks here for the process, to tell it of outcomes and of steps.
  Object.defineProperty(globalThis, Symbol.for("chidori.recorded"), { value: current });
  clockFunctions.install(current);
  randomFunctions.install(current);
  syncBuiltinESMExports();
}

// Worker threads have no fixed order, and the SDK keeps its lease alive from one.
if (isMainThread) install();
