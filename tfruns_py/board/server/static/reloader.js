// Presses TensorBoard's reload button when the board has changed, or a run on it is growing.

const POLL_MS = 1500;
// The server reads the files on a clock of its own, so a change takes two presses to show in full.
const PRESSES = 3;

// The first answer counts as a change, since the board may have moved on while the page loaded.
let seen;
let owed = 0;

async function poll() {
  const { version } = await (await fetch("data/plugin/runs/state")).json();
  if (version !== seen) owed = PRESSES;
  seen = version;
  if (owed && owed-- % 2) document.querySelector(".reload-button")?.click();
}

setInterval(() => document.hidden || poll().catch(() => {}), POLL_MS);
