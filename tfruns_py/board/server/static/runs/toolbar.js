// The two rows above the table: the filter and limit, and the controls for the view.

import { averagingOf, goTo, queryOf } from "./address.js";
import { ColumnMenu } from "./columns.js";
import { Completing } from "./completion.js";
import { filterField } from "./keys.js";
import { firstAxes } from "./scatter.js";
import { download } from "./server.js";
import { html, useField, useRef } from "./ui.js";

const TYPING_MS = 400;
const UNGROUPED = { group: "", average_over: "", by: "" };
const EVERYTHING = { where: "", limit: "", latest: "", per: "", scope: "" };

export function QueryBar({ view, change, words, hasError, attempt }) {
  const limitField = useField(view.limit);
  const typing = useRef({});

  // All typing before Enter or leaving the field is one entry in the browser's history.
  function commit() {
    const [where, limit] = [filterField(), limitField.current].map(({ value }) => value.trim());
    const changes = { where, limit, per: limit && view.per };
    clearTimeout(typing.current.timer);
    if (where !== view.where || limit !== view.limit) {
      change(changes, typing.current.isUnderWay);
      typing.current.isUnderWay = true;
    }
    return { ...view, ...changes };
  }

  function onType(isChoosing) {
    clearTimeout(typing.current.timer);
    // Wait while a word has completions, unless the user is correcting an error.
    if (hasError || !isChoosing) typing.current.timer = setTimeout(commit, TYPING_MS);
  }

  function finish() {
    commit();
    typing.current = {};
  }

  function show() {
    const now = commit();
    attempt(() => goTo({ ...queryOf(now), ...averagingOf(now) }, "runs", now));
  }

  return html`
    <div class="bar" onFocusOut=${finish}>
      <div id="where">
        <${Completing} id="choices" words=${words} value=${view.where} aria-label="Filter"
          onType=${onType} onEnter=${finish}
          placeholder="Filter, such as  eval_acc > 0.98 and 'baseline' in tags" />
      </div>
      <input id="limit" ref=${limitField} inputmode="numeric" aria-label="Limit" placeholder="Limit"
        autocomplete="off" onInput=${() => onType(false)} />
      <button class="primary" title="Put these runs on the dashboards" onClick=${show}>
        Show these
      </button>
    </div>
  `;
}

export function ViewBar(props) {
  const { view, change, columns, overview, formats, format, setFormat, attempt } = props;
  const plot = () => change(view.x ? { x: "", y: "", colour: "" } : firstAxes(columns, props.page));
  const exported = { ...queryOf(view), ...averagingOf(view), format };
  return html`
    <div class="bar">
      <${GroupMenu} ...${props} />
      <${ColumnMenu} ...${props} />
      <button aria-pressed=${Boolean(view.x)} disabled=${!columns.length} onClick=${plot}>
        Scatter
      </button>
      <div class="chips">${overview && html`<${Chips} ...${props} />`}</div>
      <span class="joined">
        <button onClick=${() => attempt(() => download(exported))}>Export</button>
        <select aria-label="Format" value=${format} onChange=${(e) => setFormat(e.target.value)}>
          ${formats.map((ending) => html`<option>${ending}</option>`)}
        </select>
      </span>
    </div>
  `;
}

function GroupMenu({ view, change, overview }) {
  const flags = overview?.defaultColumns.filter((name) => name.startsWith("flag_")) ?? [];
  const seeds = flags.filter((name) => /seed|random_state|fold/i.test(name));
  const choice = (label, key) => (name) => [
    label + name.slice(5),
    { [key]: overview.columns[name] },
  ];
  const choices = new Map([
    ["No groups", {}],
    ...seeds.map(choice("Mean over ", "average_over")),
    ["By sweep", { group: "sweep" }],
    ...(overview?.columns.prop_parent ? [["By parent", { group: "prop_parent" }]] : []),
    ...flags.map(choice("By flag ", "group")),
  ]);
  const now = { group: view.group, ...averagingOf(view) };
  const isNow = (label) =>
    JSON.stringify({ ...UNGROUPED, ...choices.get(label) }) === JSON.stringify(now);
  const own = view.group ? `By ${view.group}` : `Mean over ${view.average_over}`;
  const current = [...choices.keys()].find(isNow) ?? (view.by ? `Mean by ${view.by}` : own);
  choices.set(current, now);
  return html`
    <select id="group" aria-label="Group" value=${current}
      onChange=${(event) => change({ ...UNGROUPED, ...choices.get(event.target.value) })}>
      ${[...choices.keys()].map((label) => html`<option value=${label}>${label}</option>`)}
    </select>
  `;
}

/** Buttons that remove the table's other limits, or show the queued and running runs. */
function Chips({ view, change, overview, page }) {
  const narrowing = {
    scope: "On the board",
    latest: `Latest ${view.latest}`,
    per: `Limit per ${view.per}`,
  };
  const chip = (text, changes, status) =>
    html`<button class="chip" data-status=${status} onClick=${() => change(changes)}>${text}</button>`;
  const only = (status) => ({ ...EVERYTHING, ...UNGROUPED, where: `status == '${status}'` });
  return [
    Object.keys(narrowing).map((key) => view[key] && chip(`${narrowing[key]} ×`, { [key]: "" })),
    page?.total < overview.stored &&
      chip(`All ${overview.stored.toLocaleString("en")}`, EVERYTHING),
    Object.entries(overview.busy).map(([status, n]) =>
      chip(`${n} ${status}`, only(status), status),
    ),
  ];
}
