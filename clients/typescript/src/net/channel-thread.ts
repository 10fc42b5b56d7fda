/**
 * The worker thread that owns the gRPC client. It also sends the heartbeats, so a blocked event loop loses no lease. It
 * handles only bytes, because loading the message types a second time would slow every start.
 */

import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { parentPort, workerData } from "node:worker_threads";
import grpc from "@grpc/grpc-js";
import type { FromThread, Target, ThreadSetup, ToThread } from "./channel.js";
import { track } from "./tracker.js";

/** A daemon that is frozen, or whose machine is gone, closes no connection. A load balancer may have another by now. */
const KEEPALIVE = { "grpc.keepalive_time_ms": 5000, "grpc.keepalive_timeout_ms": 5000 };

const { targets, caCertificates } = workerData as ThreadSetup;
const clients = targets.map(connect);
let client = clients[0] as grpc.Client;
const streams = new Map<number, grpc.ClientDuplexStream<Uint8Array, Uint8Array>>();
const leases = new Map<string, Uint8Array>(); // for each token, the request that renews it
let heartbeatTimer: NodeJS.Timeout | undefined;
let leaseTtlMs = 0;

const asBuffer = (data: Uint8Array) => Buffer.from(data.buffer, data.byteOffset, data.byteLength);
const post = (message: FromThread) => parentPort?.postMessage(message);

function connect({ address, tls }: Target): grpc.Client {
  const host = address.replace(/:\d+$/, "").replace(/^\[|\]$/g, "");
  // gRPC sends the host as TLS's server name, and Node 26 refuses an IP address there. So it is given a name that means
  // nothing, while the certificate is still checked against the address.
  const serverName = tls && isIP(host) ? { "grpc.ssl_target_name_override": "chidorid.invalid" } : undefined;
  const verifying: grpc.VerifyOptions = serverName
    ? { checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate) }
    : {};
  const roots = caCertificates === undefined ? null : Buffer.from(caCertificates);
  const credentials = tls
    ? grpc.credentials.createSsl(roots, null, null, verifying)
    : grpc.credentials.createInsecure();
  return new grpc.Client(address, credentials, {
    ...serverName,
    ...(address.startsWith("unix:") ? {} : KEEPALIVE),
    "grpc.max_receive_message_length": -1,
    "grpc-node.max_session_memory": Number.MAX_SAFE_INTEGER,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.enable_channelz": 0,
    // A restarted daemon is back within a second; gRPC's own backoff would wait far longer.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 100,
  });
}

/** The RPCs on the daemon that is left end as if their connection had broken, and their callers send them again. */
function moveTo(chosen: grpc.Client): void {
  client = chosen;
  for (const stream of streams.values()) stream.cancel();
}

// On the wire every kind of RPC is a stream in both directions, so this serves them all.
function open(id: number, path: string, token: string): void {
  const metadata = new grpc.Metadata();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  const stream = client.makeBidiStreamRequest<Uint8Array, Uint8Array>(path, asBuffer, asBuffer, metadata);
  streams.set(id, stream);
  stream.on("data", (data) => post({ kind: "data", id, data: new Uint8Array(data) }));
  stream.on("error", () => {}); // The status event reports the same error.
  stream.on("status", ({ code, details, metadata: trailers }) => {
    streams.delete(id);
    const reason = String(trailers.get("chidori-reason")[0] ?? "");
    setImmediate(post, { kind: "status", id, code, details, reason }); // after any data that is still buffered
  });
}

function sendHeartbeat(): void {
  const tokens = [...leases.keys()];
  if (!tokens.length) return;
  const sentAt = Number(process.hrtime.bigint()) / 1e6;
  client.makeUnaryRequest(
    "/chidori.v1.HostCall/Heartbeat",
    asBuffer,
    asBuffer,
    Buffer.concat([...leases.values()]), // Protobuf reads joined messages as one, with their lists joined.
    { deadline: Date.now() + leaseTtlMs },
    (_error, response) => {
      // An error needs nothing here: the session's stream notices a lost daemon, and reconnects.
      if (response) post({ kind: "beat", tokens, sentAt, response: new Uint8Array(response) });
    },
  );
}

function receive(message: ToThread): void {
  if (message.kind === "open") open(message.id, message.path, message.token);
  else if (message.kind === "write") streams.get(message.id)?.write(message.data);
  else if (message.kind === "end") streams.get(message.id)?.end();
  else if (message.kind === "cancel") streams.get(message.id)?.cancel();
  else if (message.kind === "drop") leases.delete(message.token);
  else if (message.kind === "keep") {
    leases.set(message.token, message.request);
    if (message.ttlMs === leaseTtlMs) return;
    leaseTtlMs = message.ttlMs;
    clearInterval(heartbeatTimer);
    heartbeatTimer = setInterval(sendHeartbeat, leaseTtlMs / 3);
  }
}

// Messages wait in the port until it has a listener, so no RPC starts before a daemon is chosen.
const listen = () => parentPort?.on("message", receive);
if (clients.length > 1) void track(clients, moveTo).then(listen);
else listen();
