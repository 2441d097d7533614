// The table, and its headings: a click sorts, and a drag moves the column.

import { queryOf } from "./address.js";
import { moved } from "./columns.js";
import { GroupRows, RunRows } from "./rows.js";
import { ask } from "./server.js";
import { classes, html, useEffect, useRef } from "./ui.js";

const DRAGGED = "application/x-column";

export function Table({ view, change, page, groups, signs, isStale, attempt, ...shared }) {
  const { columns, choose, ticks } = shared;
  const scroller = useRef();
  useEffect(() => {
    scroller.current.scrollTop = 0;
  }, [view.first, view.order, view.where]);

  // One click puts the best runs first, a second puts them last, and a third ends the sort.
  function sort({ name, source }) {
    const turns = signs?.[name] < 0 ? [false, true] : [true, false];
    const next = turns[turns.indexOf(page.sorted[name]) + 1];
    change({ order: next === undefined ? "" : next ? source : `${source} asc` });
  }

  function drop(event, to) {
    const from = event.dataTransfer.getData(DRAGGED);
    if (from) choose(moved(columns, Number(from), to));
  }

  function heading(column, at) {
    const [, kind, rest] = column.name.match(/^(?:(flag|metric|eval|prop)_)?(.*)/s);
    const way = { true: "descending", false: "ascending" }[page.sorted[column.name]];
    return html`
      <th key=${column.name} class=${classes({ number: column.isNumeric })} aria-sort=${way}
        draggable="true" onDragStart=${(event) => event.dataTransfer.setData(DRAGGED, at)}
        onDragOver=${(event) => event.preventDefault()} onDrop=${(event) => drop(event, at)}>
        <button class="plain" aria-label=${column.name} title=${column.source}
          onClick=${() => sort(column)}><small>${kind}</small><span>${rest}</span></button>
      </th>
    `;
  }

  const isAllTicked = page.total > 0 && ticks.size >= page.total && page.ids.every(ticks.has);
  const tickAll = () =>
    attempt(async () => ticks.set(await ask("ids", queryOf(view)), !isAllTicked));
  const why = page.names.length ? "No run matches." : "There are no runs yet.";
  const groupRows = (group) =>
    html`<${GroupRows} key=${group.ids.toSorted()[0]} group=${group} view=${view} ...${shared} />`;
  return html`
    <div id="scroller" ref=${scroller}>
      <table class=${classes({ stale: isStale })}>
        <thead>
          <tr>
            <th>
              <div class="run">
                <label>
                  <input type="checkbox" aria-label="Tick all matches" checked=${isAllTicked}
                    onChange=${tickAll} />
                </label>
                ${groups ? "group" : "run"}
              </div>
            </th>
            ${columns.map(heading)}
          </tr>
        </thead>
        <tbody>
          ${groups ? groups.groups.map(groupRows) : html`<${RunRows} page=${page} ...${shared} />`}
        </tbody>
      </table>
      ${!page.total && html`<p class="empty">${why}</p>`}
    </div>
  `;
}
