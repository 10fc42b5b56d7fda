import { defineConfig } from "vite";

// The mode `report` adds the script that `chidorictl report` embeds. Both are classic scripts, because a page on
// file:// may not load modules.
export default defineConfig(({ mode }) => ({
  define: { "process.env.NODE_ENV": JSON.stringify("production") },
  build: {
    outDir: "../common/chidori_common/console/assets",
    emptyOutDir: mode !== "report",
    target: ["chrome123", "firefox121", "safari17.5"],
    license: mode !== "report" && { fileName: "LICENSES.md" },
    reportCompressedSize: false,
    lib: {
      entry: mode === "report" ? "src/report.tsx" : "src/main.tsx",
      name: "chidorid",
      formats: ["iife"],
      fileName: () => (mode === "report" ? "report.js" : "console.js"),
      cssFileName: mode === "report" ? "report" : "console",
    },
    rolldownOptions: {
      checks: { moduleLevelDirective: false }, // "use client" means nothing without a React server.
      output: { comments: { legal: true } },
    },
  },
}));
