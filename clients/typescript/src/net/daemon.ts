/** Finds the daemon, and has `chidorictl` start the per-user one if it is not running. */

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { DaemonUnavailable } from "../errors.js";

/** The address and token of a daemon: one that the user named, or else the per-user one. */
export class Daemon {
  /** The addresses that the user gave, with commas between, or empty. The SDK never starts a daemon that is named. */
  readonly namedAddress: string;
  #namedToken: string;
  #home = defaultHome();

  constructor(address?: string, token?: string) {
    const listed = (address || process.env.CHIDORI_ADDR || "").split(",");
    this.namedAddress = listed
      .map((each) => each.trim())
      .filter(Boolean)
      .join(",");
    this.#namedToken = (token || process.env.CHIDORI_TOKEN || "").trim();
  }

  /** Returns the daemon's address, after starting the per-user daemon if need be. */
  async address(): Promise<string> {
    if (this.namedAddress) return this.namedAddress;
    const announced = this.#announced();
    if (announced && (await isListening(announced))) return announced;
    await start();
    const started = this.#announced();
    if (!started) throw new DaemonUnavailable(`the daemon did not start; see ${join(this.#home, "daemon.log")}`);
    return started;
  }

  /** Returns the token that the user gave, or else the per-user daemon's own, which is never sent to another daemon. */
  token(): string {
    if (/[^ -~]/.test(this.#namedToken)) {
      throw new DaemonUnavailable("CHIDORI_TOKEN is no token; copy the one that `chidorictl token create` printed");
    }
    if (this.#namedToken || (this.namedAddress && this.namedAddress !== this.#announced())) return this.#namedToken;
    return this.#read("operator.token").trim();
  }

  /** Starts the per-user daemon again if it crashed, but not if someone stopped it. */
  async restartIfCrashed(): Promise<void> {
    if (!this.namedAddress && this.#announced()) await this.address().catch(() => {});
  }

  /**
   * Returns the address in the per-user daemon's `daemon.json`. A clean stop removes that file, and a crash does not.
   */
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
