import { defineConfig } from "vite";

// The console is one classic script, because a report embeds it and a page on file:// may not load modules.
export default defineConfig({
  define: { "process.env.NODE_ENV": JSON.stringify("production") },
  build: {
    outDir: "../common/chidori_common/console/assets",
    emptyOutDir: true,
    target: ["chrome123", "firefox121", "safari17.5"],
    license: { fileName: "LICENSES.md" },
    reportCompressedSize: false,
    lib: {
      entry: "src/main.tsx",
      name: "chidorid",
      formats: ["iife"],
      fileName: () => "console.js",
      cssFileName: "console",
    },
    rolldownOptions: {
      checks: { moduleLevelDirective: false }, // "use client" means nothing without a React server.
      output: { comments: { legal: true } },
    },
  },
});
