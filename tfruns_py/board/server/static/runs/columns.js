// Which columns the table shows, and the menu in which to choose, order and add them.

import { queryOf } from "./address.js";
import { Completing } from "./completion.js";
import { ask } from "./server.js";
import { html, useMemo, useState } from "./ui.js";

/** Returns the columns and a setter. A new choice shows at once, before the server answers. */
export function useColumns(view, change, { answer: page, isCurrent }, overview) {
  const [chosen, setChosen] = useState([]);
  const answered = useMemo(() => (page ? shownColumns(page, overview) : []), [page, overview]);
  function choose(columns) {
    setChosen(columns);
    change({ columns: spell(columns) });
  }
  const isAwaited = !isCurrent && chosen.length > 0 && spell(chosen) === view.columns;
  return [isAwaited ? chosen : answered, choose];
}

/** Returns the chosen columns, or else the default ones and any that the query names. */
function shownColumns(page, overview) {
  const defaults = (overview ?? page).defaultColumns;
  const extra = page.queried.filter((name) => !defaults.includes(name));
  const names = page.chosen.length
    ? page.chosen
    : [...defaults.slice(0, 1), ...extra, ...defaults.slice(1)];
  const known = new Map(page.columns.map((column) => [column.name, column]));
  return names.map((name) => known.get(name) ?? { name, source: overview?.columns[name] });
}

const spell = (columns) => columns.map((column) => column.source).join(", ");

export function moved(columns, from, to) {
  return columns.toSpliced(from, 1).toSpliced(to, 0, columns[from]);
}

export function ColumnMenu({ view, change, columns, choose, overview, words }) {
  const [typed, setTyped] = useState("");
  const [error, setError] = useState();
  const focusField = (event) => event.target.querySelector("input").focus();

  async function add(source) {
    const wider = spell([...columns.slice(0, 1), { source }, ...columns.slice(1)]);
    setTyped(source);
    try {
      await ask("table", { ...queryOf(view), columns: wider });
      change({ columns: wider });
      setTyped("");
      setError();
    } catch (refusal) {
      setError(refusal.message);
    }
  }

  const mover = ({ name }, at, step, sign, way) =>
    html`
      <button class="plain" aria-label="Move ${name} ${way}" aria-disabled=${!columns[at + step]}
        onClick=${() => columns[at + step] && choose(moved(columns, at, at + step))}>${sign}</button>
    `;
  const shown = (column, at) =>
    html`
      <li key=${column.name}>
        <label>
          <input type="checkbox" checked disabled=${columns.length === 1}
            onChange=${() => choose(columns.toSpliced(at, 1))} />${column.name}
        </label>
        ${mover(column, at, -1, "↑", "left")} ${mover(column, at, 1, "↓", "right")}
      </li>
    `;
  const hidden = ([name, source]) =>
    html`
      <li key=${name}>
        <label>
          <input type="checkbox" checked=${false}
            onChange=${() => choose([...columns, { name, source }])} />${name}
        </label>
      </li>
    `;
  const names = new Set(["id", ...columns.map((column) => column.name)]);
  const others = Object.entries(overview?.columns ?? {}).filter(([name]) => !names.has(name));
  return html`
    <button popovertarget="columns">Columns</button>
    <div id="columns" popover="auto" onToggle=${focusField}>
      <${Completing} id="column-choices" words=${words} value=${typed} onEnter=${add}
        onType=${() => setError()} aria-label="Add a column"
        placeholder="Add one, such as  gap = val_loss - loss" />
      ${error && html`<p role="alert">${error}</p>`}
      <ul class="list">${[...columns.map(shown), ...others.map(hidden)]}</ul>
      <button disabled=${!view.columns} onClick=${() => change({ columns: "" })}>Reset</button>
    </div>
  `;
}
