// Gives a Node process of a launched run the recorded clock and seeded randomness. The daemon names this file in
// NODE_OPTIONS, so it must be valid in every release of Node. `python_site/` does the same for Python, and
// docs/clock.md has the rules.

if (process.env.CHIDORI_CLOCK && parseInt(process.versions.node, 10) >= 18 && !process.versions.bun) {
  require("./install.cjs");
}
