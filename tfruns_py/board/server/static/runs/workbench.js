// Puts the tab together, from its settings in the URL and the server's answers to those.

import { Actions } from "./actions.js";
import { averagingOf, goTo, idsIn, queryOf, useView } from "./address.js";
import { useColumns } from "./columns.js";
import { KEY_HELP, onKey } from "./keys.js";
import { Panel } from "./panel.js";
import { Scatter } from "./scatter.js";
import { download, useAnswer } from "./server.js";
import { Table } from "./table.js";
import { QueryBar, ViewBar } from "./toolbar.js";
import { counted, html, listen, single, useEffect, useMemo, useState } from "./ui.js";

export function Workbench({ start }) {
  const [view, change] = useView(start);
  const [format, setFormat] = useState(start.formats[0]);
  const query = queryOf(view);
  const [notices, attempt, dismiss] = useNotices(JSON.stringify(query));
  const isGrouped = Boolean(view.group || view.average_over || view.by);
  const grouping = { ...query, ...averagingOf(view), group: view.group, first: view.first };
  const board = useAnswer("state");
  const table = useAnswer("table", { ...query, first: isGrouped ? "" : view.first });
  const groups = useAnswer(isGrouped && "groups", grouping);
  // The overview is slow in a large store, so it is not fetched again when only the order changes.
  const all = useAnswer("overview", { ...query, order: view.limit && view.order });
  const [page, overview, error] = [table.answer, all.answer, table.error ?? groups.error];

  const [columns, choose] = useColumns(view, change, table, overview);
  const opened = useMemo(() => idsIn(view.open), [view.open]);
  const ticks = useTicks(view, change);
  const onOpen = (open) => change({ open }, Boolean(view.open));
  const onClose = () => view.open && change({ open: "" });
  const onMove = (id) => opened.length === 1 && onOpen(id);
  useEffect(() =>
    listen(document, "keydown", (event) => onKey(event, { onMove, onEscape: onClose })),
  );

  function onArchive(ids) {
    ticks.set(ids, false);
    change({ open: opened.filter((id) => !ids.includes(id)).join("/") }, true);
  }

  const words = page ? [...page.names, ...page.functions] : [];
  const shared = { view, change, attempt, columns, choose, ticks, opened, onOpen };
  const acting = { hasActions: start.hasActions, attempt, onArchive };
  const listed = new Set(groups.answer?.groups.flatMap((group) => group.ids) ?? page?.ids);
  const notes = [...(page?.warnings ?? []), ...(groups.answer?.notes ?? [])].join(" ");
  return html`
    <header>
      <${QueryBar} words=${words} hasError=${Boolean(error)} ...${shared} />
      <${ViewBar} ...${{ page, overview, words, format, setFormat }} formats=${start.formats} ...${shared} />
      ${error ? html`<p role="alert">${error.message}</p>` : notes && html`<p><small>${notes}</small></p>`}
    </header>
    <main>
      <section>
        ${view.x && html`<${Scatter} overview=${overview} ...${shared} />`}
        ${
          page &&
          html`
          <${Table} page=${page} groups=${groups.answer} signs=${overview?.signs} ...${shared}
            best=${all.isCurrent && table.isCurrent ? overview.best : null} isStale=${Boolean(error)} />
        `
        }
      </section>
      ${opened.length > 0 && html`<${Panel} ids=${opened} onClose=${onClose} onFollow=${(open) => change({ open })} ...${acting} />`}
      <div id="notice">
        ${notices.map((notice) => html`<${Notice} ...${{ notice, attempt, dismiss }} />`)}
      </div>
    </main>
    ${ticks.size > 0 && html`<${TickedBar} ...${{ format, acting, listed }} ...${shared} />`}
    <footer class="bar">
      <span id="board">${board.error?.message ?? described(board.answer ?? start)}</span>
      <small id="keys">${KEY_HELP}</small>
      ${page && html`<${Pager} page=${page} groups=${groups.answer} ...${shared} />`}
    </footer>
  `;
}

function described({ runs, isLive, notes }) {
  return [`${counted(runs)} on the board${isLive ? ", following the store" : ""}.`, ...notes].join(
    " ",
  );
}

function useTicks(view, change) {
  return useMemo(() => {
    const ids = new Set(idsIn(view.ticked));
    function set(some, isTicked) {
      for (const id of some) ids[isTicked ? "add" : "delete"](id);
      change({ ticked: [...ids].join("/") }, true);
    }
    return { size: ids.size, ids: [...ids], has: (id) => ids.has(id), set };
  }, [view.ticked]);
}

/**
 * `attempt` runs some work, and shows its error or `message` until the next attempt. An error also
 * goes when the `query` changes. A notice with an `undo` stays until that is used or replaced.
 */
function useNotices(query) {
  const [notices, setNotices] = useState([]);
  const keep = (isKept, ...more) => setNotices((all) => [...all.filter(isKept), ...more]);
  const tell = (notice) =>
    keep(({ undo }) => undo && !notice?.undo, ...(notice?.message ? [notice] : []));
  useEffect(() => keep(({ isError }) => !isError), [query]);
  function attempt(work, meanwhile) {
    if (meanwhile) tell({ message: meanwhile });
    work().then(tell, (error) => tell({ message: error.message, isError: true }));
  }
  return [notices, attempt, (notice) => keep((each) => each !== notice)];
}

function Notice({ notice, attempt, dismiss }) {
  async function undo() {
    const done = await notice.undo();
    dismiss(notice);
    return done;
  }
  return html`
    <div class="bar" role=${notice.isError ? "alert" : "status"}>
      <span>${notice.message}</span>
      ${notice.undo && html`<button onClick=${single(() => attempt(undo, "Restoring…"))}>Undo</button>`}
      <button class="plain close" aria-label="Dismiss" onClick=${() => dismiss(notice)}>×</button>
    </div>
  `;
}

function TickedBar({ view, ticks: { ids, set }, listed, format, acting, attempt, opened, onOpen }) {
  const { answer: about, isCurrent } = useAnswer("about", { runs: ids });
  const ticked = { runs: ids, ...averagingOf(view) };
  const exported = { ...ticked, order: view.order, columns: view.columns, format };
  const hidden = ids.filter((id) => !listed.has(id));
  // The first run is the baseline. An open comparison keeps its baseline while that is ticked.
  const baseline = opened.length > 1 && ids.includes(opened[0]) ? opened[0] : ids[0];
  const compare = () => onOpen([...new Set([baseline, ...ids])].join("/"));
  return html`
    <div id="ticked" class="bar" role="toolbar" aria-label="Ticked runs">
      <b>${ids.length.toLocaleString("en")} ticked</b>
      <button class="primary" onClick=${() => attempt(() => goTo(ticked, "timeseries", view))}>Chart</button>
      <button disabled=${ids.length < 2} onClick=${compare}>Compare</button>
      <button onClick=${() => attempt(() => download(exported))}>Download</button>
      <${Actions} ids=${ids} hidden=${hidden} about=${isCurrent ? about : null} ...${acting} />
      <button class="plain close" aria-label="Untick all" onClick=${() => set(ids, false)}>×</button>
      ${hidden.length > 0 && html`<button class="chip" onClick=${() => set(hidden, false)}>Untick ${hidden.length.toLocaleString("en")} out of sight</button>`}
    </div>
  `;
}

function Pager({ view, change, page, groups }) {
  const [first, size, { total }] = [Number(view.first) || 0, page.pageRows, groups ?? page];
  const range = total > size ? `${first + 1}–${Math.min(total, first + size)} of ` : "";
  const turn = (to) => change({ first: to > 0 ? String(to) : "" });
  return html`
    <span id="count">${range}${counted(total, groups ? "group" : "run")}</span>
    <span class="joined" hidden=${!range && !first}>
      <button aria-label="Previous page" disabled=${!first} onClick=${() => turn(first - size)}>‹</button>
      <button aria-label="Next page" disabled=${first + size >= total} onClick=${() => turn(first + size)}>›</button>
    </span>
  `;
}
