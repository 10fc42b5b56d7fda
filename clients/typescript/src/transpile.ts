/** The daemon's runner loads this module in order to run TypeScript files. */

import { transform } from "sucrase";

/** Strips the types from `source`. Every line keeps its number, so stack traces and call sites stay right. */
export function transpile(source: string, filePath: string): string {
  return transform(source, {
    filePath,
    transforms: filePath.endsWith("x") ? ["typescript", "jsx"] : ["typescript"],
    jsxRuntime: "automatic",
    production: true,
    disableESTransforms: true,
  }).code;
}
