/** Finds out which of several daemons to talk to, and notices when that changes. It runs on the channel's thread. */

import { setTimeout as delay } from "node:timers/promises";
import grpc from "@grpc/grpc-js";

const CHECK_TIMEOUT_MS = 1000;
const PAUSE_MS = 1000;
const PAUSE_IN_OUTAGE_MS = 100;
/** A daemon may just be busy, so it is not left for a mere standby any sooner. */
const LONGEST_SILENCE_MS = 5000;
/** The bytes of a `HealthCheckResponse` whose status is `SERVING`. */
const SERVING = Buffer.from([0x08, 0x01]);

type Health = "active" | "standby" | "silent" | "down";

/**
 * Checks the daemons' health from now on, and calls `moveTo` with the active one, or else with a standby, which
 * forwards. It resolves once the first choice is made. Keepalives would not do, since a daemon that has halted for lack
 * of its lease still answers them.
 */
export async function track(clients: grpc.Client[], moveTo: (client: grpc.Client) => void): Promise<void> {
  let current = clients[0] as grpc.Client;
  let answeredAt = Number.NEGATIVE_INFINITY;
  const isInUse = () => performance.now() - answeredAt < LONGEST_SILENCE_MS;

  /** Returns whether the chosen daemon has answered. */
  async function choose(): Promise<boolean> {
    const found = await checkAll(clients, isInUse() ? current : undefined);
    const withHealth = (wanted: Health) => [current, ...clients].find((each) => found.get(each) === wanted);
    const mayBeBusy = found.get(current) === "silent" && isInUse();
    const chosen = withHealth("active") ?? (mayBeBusy ? undefined : withHealth("standby"));
    if (!chosen) return false;
    if (chosen !== current) moveTo(chosen);
    [current, answeredAt] = [chosen, performance.now()];
    return true;
  }

  async function keepChoosing(hasAnswered: boolean): Promise<never> {
    for (let isWell = hasAnswered; ; isWell = await choose()) await delay(isWell ? PAUSE_MS : PAUSE_IN_OUTAGE_MS);
  }

  void keepChoosing(await choose());
}

/** Asks all the daemons at once. Two addresses may lead to one daemon, so the answer of `inUse` is always awaited. */
function checkAll(clients: grpc.Client[], inUse: grpc.Client | undefined): Promise<Map<grpc.Client, Health>> {
  const found = new Map<grpc.Client, Health>();
  return new Promise((resolve) => {
    for (const client of clients) {
      void check(client).then((health) => {
        found.set(client, health);
        const isSettled = [...found.values()].includes("active") && (!inUse || found.has(inUse));
        if (isSettled || found.size === clients.length) resolve(found);
      });
    }
  });
}

function check(client: grpc.Client): Promise<Health> {
  const same = (data: Buffer) => data;
  const options = { deadline: Date.now() + CHECK_TIMEOUT_MS };
  return new Promise((resolve) => {
    client.makeUnaryRequest("/grpc.health.v1.Health/Check", same, same, Buffer.alloc(0), options, (error, response) => {
      if (response) resolve(response.equals(SERVING) ? "active" : "standby");
      else resolve(error?.code === grpc.status.DEADLINE_EXCEEDED ? "silent" : "down");
    });
  });
}
