/**
 * The daemon's runner loads this module before a launched agent. It replaces the global `fetch`, so that the requests
 * of the agent's libraries are recorded too.
 */

import { fetch } from "./effects/fetch.js";
import { isLaunched } from "./runtime/launched.js";

if (isLaunched) globalThis.fetch = fetch;
