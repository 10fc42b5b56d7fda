/** The daemon's runner loads this file before a launched agent, so that its libraries' requests are recorded too. */

import { fetch } from "./effects/fetch.js";
import { isLaunched } from "./runtime/launched.js";

if (isLaunched) globalThis.fetch = fetch;
