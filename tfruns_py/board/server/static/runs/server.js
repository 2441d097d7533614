// Requests to the board's server. Every URL is relative, so that it works behind any proxy.

import { listen, useEffect, useState } from "./ui.js";

const POLL_MS = 3000;
// A request that takes long is repeated less often, to leave the server time for others.
const REST_FACTOR = 6;
const LONGEST_QUERY = 1000;

const news = new EventTarget();

export function url(route, parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((each) => [name, each]),
  );
  return `${route}?${new URLSearchParams(pairs)}`;
}

async function request(route, parameters, isPosted) {
  const address = url(route, parameters);
  const headers = { "Content-Type": "application/json" };
  const sent =
    isPosted || address.length > LONGEST_QUERY
      ? fetch(route, { method: "POST", headers, body: JSON.stringify(parameters) })
      : fetch(address);
  const response = await sent.catch(() => Promise.reject(new Error("The board has stopped.")));
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Error(isOurs ? (await response.json()).error : `The board answers ${response.status}.`);
}

export async function ask(route, parameters = {}) {
  return (await request(route, parameters)).json();
}

/** Changes some runs, and makes every part of the page fetch its data again. */
export async function act(parameters) {
  try {
    return await (await request("act", parameters, true)).json();
  } finally {
    news.dispatchEvent(new Event("change"));
  }
}

export async function download(parameters) {
  const href = URL.createObjectURL(await (await request("export", parameters)).blob());
  Object.assign(document.createElement("a"), {
    href,
    download: `runs${parameters.format}`,
  }).click();
  setTimeout(() => URL.revokeObjectURL(href), POLL_MS);
}

/**
 * Calls `work` now, and repeatedly while the tab is visible. Returns a function that stops it.
 * `work` gets a function that says whether its result is still wanted.
 */
export function poll(work, everyMs = POLL_MS) {
  let timer;
  let turn = 0;
  async function repeat() {
    const [own, began] = [++turn, performance.now()];
    clearTimeout(timer);
    // TensorBoard keeps a hidden tab in the page, with a height of 0.
    if (own === 1 || (innerHeight && !document.hidden)) await work(() => own === turn);
    const rest = Math.max(everyMs, REST_FACTOR * (performance.now() - began));
    if (own === turn) timer = setTimeout(repeat, rest);
  }
  const stopListening = listen(news, "change", repeat);
  repeat();
  return () => {
    turn++;
    clearTimeout(timer);
    stopListening();
  };
}

/** Polls a route for its latest `answer`. During an `error`, the last good answer stays. */
export function useAnswer(route, parameters = {}) {
  const key = JSON.stringify([route, parameters]);
  const [got, setGot] = useState({});
  useEffect(() => {
    let seen;
    async function look(isWanted) {
      const found = await request(route, parameters)
        .then((response) => response.text())
        .catch((error) => error);
      if (!isWanted() || String(found) === seen) return;
      seen = String(found);
      if (found instanceof Error) setGot((last) => ({ answer: last.answer, error: found, key }));
      else setGot({ answer: JSON.parse(found), key });
    }
    return route ? poll(look) : setGot({});
  }, [key]);
  const error = got.key === key ? got.error : undefined;
  return { answer: got.answer, error, isCurrent: got.key === key && !error };
}
