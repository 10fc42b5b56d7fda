// Makes `Math.random`, `randomUUID` and the names of `mkdtemp` follow the run's seed.

const crypto = require("node:crypto");
const fs = require("node:fs");

const { createCipheriv, createHash } = crypto;
const ZEROS = Buffer.alloc(4096);
const NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const NAME_LENGTH = 6;

// The bytes for one purpose in one process. They are the key stream of AES in counter mode.
class Stream {
  #current;
  #purpose;
  #seed;
  #cipher;
  #block;
  #used = 0;

  constructor(current, purpose) {
    this.#current = current;
    this.#purpose = purpose;
  }

  // Returns a whole number below 2 ** 32.
  next() {
    if (this.#seed !== this.#current.seed) {
      this.#seed = this.#current.seed;
      const key = createHash("sha256").update(`${this.#seed} ${this.#current.name} ${this.#purpose}`).digest();
      this.#cipher = createCipheriv("aes-256-ctr", key, ZEROS.subarray(0, 16));
      this.#used = ZEROS.length;
    }
    if (this.#used === ZEROS.length) {
      this.#block = this.#cipher.update(ZEROS);
      this.#used = 0;
    }
    this.#used += 4;
    return this.#block.readUInt32BE(this.#used - 4);
  }
}

function install(current) {
  patchMath(current);
  patchUuid(current);
  patchMkdtemp(current);
}

function patchMath(current) {
  const stream = new Stream(current, "random");
  const realRandom = Math.random;
  Math.random = function random() {
    return current.isReplayed() ? ((stream.next() >>> 11) * 2 ** 32 + stream.next()) / 2 ** 53 : realRandom();
  };
}

function patchUuid(current) {
  const stream = new Stream(current, "uuid");
  const realUuid = crypto.randomUUID;

  function randomUUID(options) {
    if (!current.isReplayed()) return realUuid(options);
    const bytes = Buffer.alloc(16);
    for (let at = 0; at < bytes.length; at += 4) bytes.writeUInt32BE(stream.next(), at);
    bytes[6] = (bytes[6] & 0x0f) | 0x40; // version 4
    bytes[8] = (bytes[8] & 0x3f) | 0x80; // the variant of RFC 9562
    return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }

  crypto.randomUUID = randomUUID;
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = randomUUID;
}

// A name that is taken is left to the real function, which also reports every error in its own words.
function patchMkdtemp(current) {
  const stream = new Stream(current, "mkdtemp");
  const { mkdirSync, mkdtemp: realWithCallback, mkdtempSync: realSync } = fs;
  const realPromised = fs.promises.mkdtemp;

  function seededFolder(prefix, options) {
    const encoding = (typeof options === "string" ? options : options?.encoding) ?? "utf8";
    if (typeof prefix !== "string" || !/^utf-?8$/.test(encoding) || !current.isReplayed()) return undefined;
    const letters = Array.from({ length: NAME_LENGTH }, () => NAME_CHARACTERS[stream.next() % NAME_CHARACTERS.length]);
    const path = prefix + letters.join("");
    try {
      mkdirSync(path, 0o700);
      return path;
    } catch {
      return undefined;
    }
  }

  fs.mkdtempSync = function mkdtempSync(prefix, options) {
    return seededFolder(prefix, options) ?? realSync(prefix, options);
  };
  fs.promises.mkdtemp = async function mkdtemp(prefix, options) {
    return seededFolder(prefix, options) ?? realPromised(prefix, options);
  };
  fs.mkdtemp = function mkdtemp(prefix, ...rest) {
    const callback = rest.at(-1);
    const path = typeof callback === "function" && seededFolder(prefix, rest.length > 1 ? rest[0] : undefined);
    if (path) setImmediate(callback, null, path);
    else realWithCallback(prefix, ...rest);
  };
}

module.exports = { install };
