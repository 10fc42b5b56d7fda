// Makes `Date` and the functions that sleep use the process's recorded clock.

const timers = require("node:timers");
const timerPromises = require("node:timers/promises");

const MAX_DELAY_MS = 2 ** 31 - 1;

function install(current) {
  patchDate(current);
  patchTimers(current);
}

// The proxy has the prototype of the real class, so `instanceof`, subclasses and `structuredClone` work as ever.
function patchDate(current) {
  const RealDate = Date;
  const realNow = Date.now;

  function read(called) {
    const clock = current.clock();
    return clock ? Math.floor(clock.read(called) / 1000) : realNow();
  }
  function now() {
    return read(now);
  }
  function construct(target, args, newTarget) {
    return Reflect.construct(target, args.length ? args : [read(construct)], newTarget);
  }
  function apply() {
    return new RealDate(read(apply)).toString();
  }

  RealDate.now = now;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, { construct, apply });

  // Given no date, a formatter reads the clock by itself.
  const formatter = globalThis.Intl?.DateTimeFormat.prototype;
  if (!formatter) return;
  const { get: realFormat } = Object.getOwnPropertyDescriptor(formatter, "format");
  const realToParts = formatter.formatToParts;
  Object.defineProperty(formatter, "format", {
    get() {
      const format = realFormat.call(this);
      return (date = now()) => format(date);
    },
  });
  formatter.formatToParts = function formatToParts(date = now()) {
    return realToParts.call(this, date);
  };
}

// A timer counts from when it was set, so timers that overlap do not add up. One that cannot keep the process alive is
// background work, and moves nothing. Nor does an interval, which mostly draws a spinner or polls.
function patchTimers(current) {
  const realTimeout = timers.setTimeout;
  const realDelay = timerPromises.setTimeout;

  function wakeAfter(delayMs) {
    const clock = current.clock();
    const end = clock && delayMs > 0 && delayMs <= MAX_DELAY_MS ? clock.now + Math.ceil(delayMs * 1000) : 0;
    return () => clock?.reach(end);
  }
  function setTimeout(callback, delayMs, ...args) {
    if (typeof callback !== "function") return realTimeout(callback, delayMs, ...args);
    const wake = wakeAfter(Number(delayMs));
    function fire(...given) {
      if (this.hasRef()) wake();
      return Reflect.apply(callback, this, given);
    }
    return realTimeout(fire, delayMs, ...args);
  }
  function delay(delayMs, value, options) {
    const wake = wakeAfter(Number(delayMs));
    const slept = realDelay(delayMs, value, options);
    if (options?.ref === false) return slept;
    return slept.then((result) => {
      wake();
      return result;
    });
  }

  Object.defineProperty(setTimeout, Symbol.for("nodejs.util.promisify.custom"), { value: delay });
  globalThis.setTimeout = timers.setTimeout = setTimeout;
  timerPromises.setTimeout = delay;
}

module.exports = { install };
