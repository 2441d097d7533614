// The Runs tab. Whatever comes from a run goes into the page as text, never as markup.

import { complete } from "./completion.js";

const TYPING_MS = 500;
const REFRESH_MS = 5000;

const $ = (selector) => document.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const counted = (count) => `${count.toLocaleString("en")} run${count === 1 ? "" : "s"}`;

const view = { order: "", first: 0, pageRows: 0, names: [], asked: 0, drawn: "" };

async function call(route, extra = {}, options = {}) {
  const query = { where: $("#where").value, limit: $("#limit").value, order: view.order, ...extra };
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, options);
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Error(isOurs ? (await response.json()).error : `The board says: ${response.statusText}`);
}

function report(error) {
  $("#error").textContent = error?.message ?? "";
  $("#error").hidden = !error;
  $("table").classList.toggle("stale", Boolean(error));
}

async function load(first = 0) {
  const asked = ++view.asked;
  try {
    const text = await (await call("table", { first })).text();
    if (asked !== view.asked) return;
    if (text + view.order !== view.drawn) draw(JSON.parse(text), first);
    view.drawn = text + view.order;
    report();
  } catch (error) {
    if (asked === view.asked) report(error);
  }
}

function draw({ total, pageRows, names, columns, rows, onBoard }, first) {
  Object.assign(view, { first, pageRows, names });
  const head = make("tr");
  head.append(...columns.map(heading));
  $("thead").replaceChildren(head);
  $("tbody").replaceChildren(...rows.map((row, at) => line(row, columns, onBoard[at])));
  const range = total > pageRows ? `${first + 1}–${first + rows.length} of ` : "";
  $("#count").textContent = range + counted(total);
  $("#previous").disabled = first === 0;
  $("#next").disabled = first + rows.length >= total;
}

function heading({ name, isNumeric }) {
  const key = /^(min|max)\(.*\)$|^[\w.]+$/.test(name) ? name : `\`${name.replaceAll("`", "``")}\``;
  const cell = make("th", { className: isNumeric ? "number" : "" });
  cell.ariaSort = { [key]: "descending", [`${key} asc`]: "ascending" }[view.order] ?? "none";
  const sort = () => {
    view.order = view.order === key ? `${key} asc` : key;
    load();
  };
  cell.append(make("button", { textContent: name, onclick: sort }));
  return cell;
}

function line(row, columns, isOnBoard) {
  const element = make("tr", { className: isOnBoard ? "on-board" : "" });
  row.forEach((text, at) => {
    const { name, isNumeric } = columns[at];
    const cell = make("td", { textContent: text, title: text, className: isNumeric ? "number" : "" });
    if (name === "status") cell.dataset.status = text;
    element.append(cell);
  });
  return element;
}

function describe({ runs, isLive, notes }) {
  const following = isLive ? ", following the store" : "";
  $("#board").textContent = [`${counted(runs)} on the board${following}.`, ...notes].join(" ");
}

async function show() {
  const { path } = await (await call("link")).json();
  const board = parent.location.pathname.replace(/view\/[\w-]+\/$/, "");
  parent.location.assign(`${board}${path}#runs`);
}

async function download() {
  const format = $("#format").value;
  const href = URL.createObjectURL(await (await call("export", { format })).blob());
  make("a", { href, download: `runs${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), REFRESH_MS);
}

async function refresh() {
  // A tab that is not chosen stays in the page, with no size.
  if (document.hidden || !innerHeight || !$("#error").hidden || !$("#choices").hidden) return;
  describe(await (await fetch("state")).json());
  await load(view.first);
}

function followTheme() {
  const apply = () =>
    document.documentElement.classList.toggle("dark", parent.document.body.matches(".dark-mode"));
  new MutationObserver(apply).observe(parent.document.body, { attributeFilter: ["class"] });
  apply();
}

export async function render() {
  followTheme();
  document.body.innerHTML = await (await fetch("runs.html")).text();
  const state = await (await fetch("state")).json();
  describe(state);
  view.order = state.order;
  $("#where").value = state.where;
  $("#limit").value = state.limit ?? "";
  $("#format").append(...state.formats.map((value) => make("option", { textContent: value })));

  let typing;
  complete($("#where"), $("#choices"), () => view.names);
  $("#query").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => $("#choices").hidden && load(), TYPING_MS);
  });
  $("#query").addEventListener("keydown", (event) => {
    if (event.defaultPrevented) clearTimeout(typing);
    else if (event.key === "Enter" && event.target.matches("input")) load();
  });
  $("#show").onclick = () => show().catch(report);
  $("#export").onclick = () => download().catch(report);
  $("#previous").onclick = () => load(Math.max(0, view.first - view.pageRows));
  $("#next").onclick = () => load(view.first + view.pageRows);
  setInterval(() => refresh().catch(() => {}), REFRESH_MS);
  await load();
}
