// The table's settings are in the URL's fragment, after `#runs`, so that Reload, Back and a shared
// link restore them. The dashboards' selection is in the URL's path, and is the table's default.

import { ask } from "./server.js";
import { listen, useEffect, useState } from "./ui.js";

/** These choose the table's runs and columns. With `scope`, only the board's own runs count. */
const QUERY = ["where", "order", "latest", "limit", "per", "columns", "scope"];
const AVERAGING = ["average_over", "by"];
/** `ticked` and `open` are lists of ids, joined by slashes. No id contains a slash. */
const KEYS = [...QUERY, ...AVERAGING, "group", "first", "x", "y", "colour", "ticked", "open"];
const OF_ROWS = [...QUERY, ...AVERAGING, "group"].filter((key) => key !== "columns");

const pick = (view, keys) => Object.fromEntries(keys.map((key) => [key, view[key] ?? ""]));
export const queryOf = (view) => pick(view, QUERY);
export const averagingOf = (view) => pick(view, AVERAGING);
export const idsIn = (text) => text.split("/").filter(Boolean);

const inUrl = () => Object.fromEntries(new URLSearchParams(parent.location.hash.slice(1)));
const spelled = (view, keys) => keys.map((key) => `${key}=${encodeURIComponent(view[key])}`);

/** Returns the table's settings and a setter. Back undoes a change, unless it `isMinor`. */
export function useView(board) {
  // A board has one run by default. Then the table starts with the whole store instead.
  const scope = board.isLive || board.runs < 2 ? "" : "board";
  const start = pick({ ...board.link, scope }, KEYS);
  const read = () => pick({ ...start, ...inUrl() }, KEYS);
  const [view, setView] = useState(read);
  useEffect(() => listen(parent, "popstate", () => setView(read)), []);

  function change(changes, isMinor = false) {
    const isOtherRows = Object.keys(changes).some((key) => OF_ROWS.includes(key));
    const next = { ...read(), ...(isOtherRows && { first: "" }), ...changes };
    const theirs = parent.location.hash
      .split("&")
      .filter((part) => !KEYS.includes(part.split("=")[0]));
    const ours = spelled(
      next,
      KEYS.filter((key) => next[key] !== start[key]),
    );
    const hash = [theirs[0] || "#runs", ...theirs.slice(1), ...ours].join("&");
    parent.history[isMinor ? "replaceState" : "pushState"](parent.history.state, "", hash);
    setView(next);
  }
  return [view, change];
}

/** Navigates to a selection's link, so that every dashboard shows that selection. */
export async function goTo(selection, tab, view) {
  const { path } = await ask("link", selection);
  const board = parent.location.pathname.replace(/view\/[\w-]+\/$/, "");
  const kept = spelled(
    view,
    KEYS.filter((key) => view[key] || key === "scope"),
  );
  parent.location.assign(`${board}${path}${parent.location.search}#${[tab, ...kept].join("&")}`);
}
