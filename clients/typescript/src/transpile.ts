/** The daemon's runner loads this file to run TypeScript. Every line keeps its number. */

import { transform } from "sucrase";

export function transpile(source: string, filePath: string): string {
  return transform(source, {
    filePath,
    transforms: filePath.endsWith("x") ? ["typescript", "jsx"] : ["typescript"],
    jsxRuntime: "automatic",
    production: true,
    disableESTransforms: true,
  }).code;
}
