/** Finding the daemon, and having a per-user one started if there is none. */

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { DaemonUnavailable } from "../errors.js";

export class Daemon {
  /** A daemon that is named is somebody else's to start. */
  readonly namedAddress: string;
  #namedToken: string;
  #home = defaultHome();

  constructor(address?: string, token?: string) {
    this.namedAddress = address || process.env.CHIDORI_ADDR || "";
    this.#namedToken = (token || process.env.CHIDORI_TOKEN || "").trim();
  }

  /** Starts the per-user daemon if need be. */
  async address(): Promise<string> {
    if (this.namedAddress) return this.namedAddress;
    const announced = this.#announced();
    if (announced && (await isListening(announced))) return announced;
    await start();
    const started = this.#announced();
    if (!started) throw new DaemonUnavailable(`the daemon did not start; see ${join(this.#home, "daemon.log")}`);
    return started;
  }

  /** The operator's own is never sent to any daemon but the one that it is for. */
  token(): string {
    if (/[^ -~]/.test(this.#namedToken)) {
      throw new DaemonUnavailable("CHIDORI_TOKEN is no token; copy the one that `chidorictl token create` printed");
    }
    if (this.#namedToken || (this.namedAddress && this.namedAddress !== this.#announced())) return this.#namedToken;
    return this.#read("operator.token").trim();
  }

  /** Start the per-user daemon again if it crashed, but not if someone stopped it. */
  async revive(): Promise<void> {
    if (!this.namedAddress && this.#announced()) await this.address().catch(() => {});
  }

  #announced(): string | undefined {
    try {
      return JSON.parse(this.#read("daemon.json")).address;
    } catch {
      return undefined;
    }
  }

  #read(name: string): string {
    try {
      return readFileSync(join(this.#home, name), "utf8");
    } catch {
      return "";
    }
  }
}

function defaultHome(): string {
  const { CHIDORI_HOME, XDG_STATE_HOME } = process.env;
  if (CHIDORI_HOME) return resolve(CHIDORI_HOME.replace(/^~(?=\/|$)/, homedir));
  return join(XDG_STATE_HOME || join(homedir(), ".local/state"), "chidori");
}

function isListening(address: string): Promise<boolean> {
  return new Promise((answer) => {
    const probe = connect({ path: address.replace(/^unix:\/\//, "") }, () => {
      probe.destroy();
      answer(true);
    }).on("error", () => answer(false));
  });
}

function start(): Promise<void> {
  return new Promise((started, failed) => {
    execFile("chidorictl", ["daemon", "start"], (error, _stdout, stderr) => {
      if (!error) return started();
      const missing = "no daemon is running, and chidorictl is not on the PATH; install chidorid, or set CHIDORI_ADDR";
      failed(new DaemonUnavailable(error.code === "ENOENT" ? missing : stderr.trim().replace(/^error: /, "")));
    });
  });
}
