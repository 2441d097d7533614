// Runs in TensorBoard's own page. It reloads the dashboards when the board has news, and says when
// the board waits for runs, is behind, or has stopped.

import { reloadHParamsColumns } from "./hparams.js";

const POLL_MS = 1500;
// The server reads event files on its own timer, so Reload is pressed twice, over three polls.
const PRESSES = 3;
const STOPPED = "This board has stopped, or cannot be reached. What you see is not up to date.";

const add = (parent, tag, properties) =>
  parent.appendChild(Object.assign(document.createElement(tag), properties));
const frontTab = () => location.hash.slice(1).split("&")[0];

add(document.head, "meta", { name: "viewport", content: "width=device-width, initial-scale=1" });
add(document.head, "link", { rel: "stylesheet", href: "data/plugin/runs/tensorboard.css" });
const banner = add(document.body, "div", { id: "tfruns-banner", role: "status", hidden: true });

// TensorBoard reloads only the tab in front, so each tab catches up when it is opened.
const versions = new Map();
const listings = new Map();
let firstVersion;
let front;
let columns;
let owed = 0;

function say(text, isFault) {
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
  banner.classList.toggle("fault", isFault);
}

// These two tabs ignore Reload. Each is restarted when it is opened, if its runs have changed.
const UNRELOADED = {
  graphs: {
    route: "graphs/info",
    restart(listing) {
      const graphs = document.querySelector("tf-graph-dashboard");
      if (!graphs?._initialized) return;
      if (!(graphs.run in JSON.parse(listing))) graphs.run = "";
      graphs._initialized = false;
      graphs._maybeInitializeDashboard();
    },
  },
  projector: {
    route: "projector/runs",
    restart: () =>
      document.querySelector("iframe[src*=projector]")?.contentWindow.location.reload(),
  },
};

// With no saved listing, the tab may have been opened between two polls, so `hasMovedOn` decides.
async function restartIfBehind(tab, hasMovedOn) {
  const { route, restart } = UNRELOADED[tab];
  const listing = await (await fetch(`data/plugin/${route}`)).text();
  if (listings.has(tab) ? listings.get(tab) !== listing : hasMovedOn) restart(listing);
  listings.set(tab, listing);
}

function follow(board) {
  const tab = frontTab();
  const isWaiting = board.isEmpty && tab !== "runs";
  const waiting = board.isLive ? "Waiting for runs that match." : "There is nothing to show yet.";
  say(board.fault ?? (isWaiting ? [waiting, ...board.notes].join(" ") : ""), Boolean(board.fault));

  if (tab !== front && owed) versions.set(front, ""); // it was left before it had caught up
  // The first answer counts as a change, since the board may have moved on while the page loaded.
  if (board.version !== (versions.get(tab) ?? firstVersion)) owed = PRESSES;
  firstVersion ??= board.version;
  versions.set(tab, board.version);
  if (tab !== front && tab in UNRELOADED) restartIfBehind(tab, board.version !== firstVersion);
  front = tab;
  if (owed && owed-- % 2) document.querySelector(".reload-button")?.click();
  if (board.hparams !== columns) reloadHParamsColumns();
  columns = board.hparams;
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
addEventListener("click", () => setTimeout(() => frontTab() !== front && poll()));
