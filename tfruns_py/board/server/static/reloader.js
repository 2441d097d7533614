// Runs in TensorBoard's own page. It reloads the dashboards when the board has news, and says when
// the board waits for runs, is behind, or has stopped.

const POLL_MS = 1500;
// The server reads the files on a clock of its own, so a change takes two presses to show in full.
const PRESSES = 3;
const STOPPED = "This board has stopped, or cannot be reached. What you see is not up to date.";

const add = (parent, tag, properties) =>
  parent.appendChild(Object.assign(document.createElement(tag), properties));

add(document.head, "meta", { name: "viewport", content: "width=device-width, initial-scale=1" });
add(document.head, "link", { rel: "stylesheet", href: "data/plugin/runs/tensorboard.css" });
const banner = add(document.body, "div", { id: "tfruns-banner", role: "status", hidden: true });

// The first answer counts as a change, since the board may have moved on while the page loaded.
let seen = {};
let owed = 0;

function say(text, isFault) {
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
  banner.classList.toggle("fault", isFault);
}

// The reload button gets that tab its rows, but it asks for its columns only once.
function reloadHParamsColumns() {
  document
    .querySelector("tf-hparams-dashboard")
    ?.shadowRoot.querySelector("tf-hparams-main")
    .shadowRoot.querySelector("tf-hparams-query-pane")
    ._computeExperimentAndRelatedProps();
}

function follow(board) {
  const isWaiting = board.isEmpty && !location.hash.startsWith("#runs");
  const waiting = board.isLive ? "Waiting for runs that match." : "There is nothing to show yet.";
  say(board.fault ?? (isWaiting ? [waiting, ...board.notes].join(" ") : ""), Boolean(board.fault));

  const last = seen;
  seen = board;
  if (board.version !== last.version) owed = PRESSES;
  if (owed && owed-- % 2) document.querySelector(".reload-button")?.click();
  if (board.hparams !== last.hparams) reloadHParamsColumns();
}

async function poll() {
  if (!document.hidden) {
    const board = await fetch("data/plugin/runs/state")
      .then((r) => r.json())
      .catch(() => null);
    if (board) follow(board);
    else say(STOPPED, true);
  }
}

const keepPolling = () => poll().finally(() => setTimeout(keepPolling, POLL_MS));
keepPolling();
