// The table's rows: a run each, or a group that opens to show its runs.

import { queryOf } from "./address.js";
import { url, useAnswer } from "./server.js";
import { classes, counted, html, useMemo, useState } from "./ui.js";

// Each sparkline is a request, so only the first few curve columns get them.
const MOST_CURVES = 4;

export function RunRows({ page, columns, best, ticks, opened, onOpen }) {
  const cells = useMemo(() => {
    const places = new Map(page.columns.map((column, at) => [column.name, at]));
    const curves = columns.filter(({ name }) => name.startsWith("metric_")).slice(0, MOST_CURVES);
    return page.ids.map((id, row) =>
      columns.map((column) => {
        const [name, at] = [column.name, places.get(column.name)];
        const [text, exact] = [page.rows[row][at] ?? "", page.exact[row][at] ?? ""];
        const curve =
          text &&
          curves.includes(column) &&
          url("curve.svg", { runs: id, column: name, version: page.versions[row] });
        const isCompleted = page.rows[row][places.get("status")] === "completed";
        return cell(column, text, exact, isCompleted && exact === best?.[name], curve);
      }),
    );
  }, [page, columns, best]);

  const { answer: stale } = useAnswer(page.ids.length > 0 && "stale", { runs: page.ids });
  const names = page.columns.findIndex(({ name }) => name === "name");
  return page.ids.map((id, row) => {
    const short = page.shortIds[row];
    const marks = {
      "on-board": page.onBoard[row],
      ticked: ticks.has(id),
      open: opened.includes(id),
    };
    return html`
      <${Row} key=${id} id=${id} ids=${[id]} ticks=${ticks} marks=${marks} onOpen=${() => onOpen(id)}
        cells=${cells[row]}>
        <code title=${id}><span class="unseen">${id.slice(0, -short.length)}</span>${short}</code>
        <b>${page.rows[row][names]}</b>
        ${stale?.[id] && html`<span class="stale" title="Changed since: ${stale[id]}">stale</span>`}
      <//>
    `;
  });
}

function cell({ name, isNumeric }, text, exact, isBest, curve) {
  const tags = name === "tags" && text && exact.endsWith("]") && JSON.parse(exact);
  return html`
    <td key=${name} class=${classes({ number: isNumeric, best: isBest })} title=${exact}
      data-status=${name === "status" ? text : null}>
      ${tags ? tags.map((tag) => html`<span class="tag">${tag}</span>`) : text}
      ${curve && html`<img src=${curve} alt="" loading="lazy" fetchpriority="low" />`}
    </td>
  `;
}

export function GroupRows({ group, view, ...props }) {
  const [isOpen, setOpen] = useState(false);
  const { where, order, columns } = queryOf(view);
  const members = { where, order, columns, runs: group.ids };
  const { answer: page } = useAnswer(isOpen && "table", members);
  const cells = props.columns.map(({ name, isNumeric }) => {
    const { text, aside, isBest } = group.cells[name] ?? {};
    return html`
      <td key=${name} class=${classes({ number: isNumeric, best: isBest })}>
        ${text} ${aside && html`<small>${aside}</small>`}
      </td>
    `;
  });
  const more = page ? page.total - page.ids.length : 0;
  return html`
    <${Row} id=${group.label} ids=${group.ids} ticks=${props.ticks} marks=${{ group: true }}
      isExpanded=${isOpen} onOpen=${() => setOpen(!isOpen)} cells=${cells}>
      <b title=${group.label}>${group.label}</b><small>${counted(group.ids.length)}</small>
    <//>
    ${page && html`<${RunRows} page=${page} ...${props} />`}
    ${more > 0 && html`<tr><td><small>and ${more} more. Filter to see those.</small></td></tr>`}
  `;
}

/** A row whose checkbox ticks `ids`. With Shift, it ticks all rows from the last one ticked. */
function Row({ id, ids, ticks, marks, isExpanded, onOpen, cells, children }) {
  const isTicked = ids.every((each) => ticks.has(each));

  function tick(event) {
    const rows = [...document.querySelectorAll("tr[data-ids]")];
    const row = event.target.closest("tr");
    const ends = [row, event.shiftKey && rows.includes(lastTicked) ? lastTicked : row];
    const [from, to] = ends.map((end) => rows.indexOf(end)).sort((a, b) => a - b);
    ticks.set(
      rows.slice(from, to + 1).flatMap((each) => each.dataset.ids.split("/")),
      !isTicked,
    );
    lastTicked = row;
  }

  function onKeyDown(event) {
    const work = { " ": tick, x: tick, Enter: onOpen }[event.key];
    if (!work || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    work(event);
  }

  const onClick = (event) => event.target.closest("label") || String(getSelection()) || onOpen();
  return html`
    <tr class=${classes(marks)} data-ids=${ids.join("/")} tabindex="-1" aria-expanded=${isExpanded}
      onClick=${onClick} onKeyDown=${onKeyDown}>
      <td>
        <div class="run">
          <label>
            <input type="checkbox" tabindex="-1" aria-label="Tick ${id}" checked=${isTicked}
              onClick=${tick} />
          </label>
          ${children}
        </div>
      </td>
      ${cells}
    </tr>
  `;
}

let lastTicked;
