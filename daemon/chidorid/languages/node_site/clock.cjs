// A wall clock whose readings depend only on the run's record and on what the program does.

const { performance } = require("node:perf_hooks");

const realNow = performance.now.bind(performance);
const monotonicUs = () => Math.floor(realNow() * 1000);

// Each reading is this much later than the last, so that a busy loop ends.
const TICK_US = 1;
// The program is waiting on the clock if one place reads it this often, and meanwhile it falls this far behind.
const WAITING_READS = 3;
const WAITING_LAG_US = 1e6;
// A reading that follows another within this time is not counted, which keeps a run of readings cheap.
const SAMPLE_US = 1e4;
const FRAMES_OF_A_PLACE = 3;
// A command's clock moves in steps of this size, so that readings which follow each other closely still replay.
const STEP_US = 1e4;

// Stands at the instant of the latest outcome, and never goes back. Times are microseconds since the Unix epoch.
// Sleeping moves it. If the program waits on it in some other way, it runs at the real speed until the next outcome.
// It never jumps to make up for real time, since that would end the program's timeouts early.
class Clock {
  now = 0;
  #instant = 0;
  #readAt = 0;
  #sampledAt = -Infinity;
  #runningOffset; // While the clock runs, this is its lead over the monotonic clock.
  #places = new Map();
  #runsInSteps = false;
  #firstReading;

  // Runs from the first reading until the next outcome, so that the process can time its own work.
  runInSteps() {
    this.#runsInSteps = true;
  }

  // Stands at the instant of an outcome, if that is a later one than the last.
  follow(instant) {
    if (instant <= this.#instant) return;
    this.#instant = instant;
    this.#runningOffset = undefined;
    this.#sampledAt = -Infinity;
    this.#places.clear();
    this.#runsInSteps = false;
    this.reach(instant);
  }

  reach(moment) {
    if (moment > this.now) this.now = moment;
  }

  // `called` is the function that the program called to read the clock.
  read(called) {
    let real = monotonicUs();
    while (real - this.#readAt < TICK_US) real = monotonicUs(); // A busy loop must not end early.
    this.#readAt = real;
    if (this.#runsInSteps) {
      this.#firstReading ??= { real, now: this.now };
      this.reach(this.#firstReading.now + Math.floor((real - this.#firstReading.real) / STEP_US) * STEP_US);
    } else if (this.#runningOffset !== undefined) {
      this.reach(real + this.#runningOffset);
    } else if (real - this.#sampledAt >= SAMPLE_US) {
      this.#sampledAt = real;
      this.#runIfWaitedOn(placeOf(called), real);
    }
    this.now += TICK_US;
    return this.now;
  }

  #runIfWaitedOn(place, real) {
    const lag = real - this.now;
    const seen = this.#places.get(place) ?? { reads: 0, firstLag: lag };
    this.#places.set(place, seen);
    if (++seen.reads >= WAITING_READS && lag - seen.firstLag >= WAITING_LAG_US) this.#runningOffset = -lag;
  }
}

// Identifies a line together with its callers, so that a helper such as `now()` is not taken for a loop.
function placeOf(called) {
  const { stackTraceLimit, prepareStackTrace } = Error;
  const holder = {};
  Error.stackTraceLimit = FRAMES_OF_A_PLACE;
  Error.prepareStackTrace = (_, frames) => frames.join();
  try {
    Error.captureStackTrace(holder, called);
    return holder.stack;
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
    Error.prepareStackTrace = prepareStackTrace;
  }
}

module.exports = { Clock, monotonicUs };
