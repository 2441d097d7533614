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
import { counted, html, listen, useEffect, useMemo, useState } from "./ui.js";

export function Workbench({ start }) {
  const [view, change] = useView(start);
  const [format, setFormat] = useState(start.formats[0]);
  const [notice, attempt, dismiss] = useNotice();

  const query = queryOf(view);
  const isGrouped = Boolean(view.group || view.average_over || view.by);
  const grouping = { ...query, ...averagingOf(view), group: view.group, first: view.first };
  const board = useAnswer("state");
  const table = useAnswer("table", { ...query, first: isGrouped ? "" : view.first });
  const groups = useAnswer(isGrouped && "groups", grouping);
  // It is slow in a large store, and so is not asked for again when only the order changes.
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
  const notes = [...(page?.warnings ?? []), ...(groups.answer?.notes ?? [])].join(" ");
  return html`
    <header>
      <${QueryBar} words=${words} ...${shared} />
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
      ${opened.length > 0 && html`<${Panel} ids=${opened} onClose=${onClose} ...${acting} />`}
      ${notice && html`<${Notice} ...${{ notice, attempt, dismiss }} />`}
    </main>
    ${ticks.size > 0 && html`<${TickedBar} format=${format} acting=${acting} ...${shared} />`}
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

/** `attempt` does some work, and its error or its `message` stays in sight until it is dismissed. */
function useNotice() {
  const [notice, setNotice] = useState();
  function attempt(work, meanwhile) {
    if (meanwhile) setNotice({ message: meanwhile });
    work().then(
      (done) => setNotice((last) => (done?.message ? done : last?.undo && last)),
      (error) => setNotice({ message: error.message, isError: true }),
    );
  }
  return [notice, attempt, () => setNotice()];
}

function Notice({ notice: { message, isError, undo }, attempt, dismiss }) {
  return html`
    <div id="notice" class="bar" role=${isError ? "alert" : "status"}>
      <span>${message}</span>
      ${undo && html`<button onClick=${() => attempt(undo, "Restoring…")}>Undo</button>`}
      <button class="plain close" aria-label="Dismiss" onClick=${dismiss}>×</button>
    </div>
  `;
}

function TickedBar({ view, ticks: { ids, set }, format, acting, attempt, onOpen }) {
  const { answer: about, isCurrent } = useAnswer("about", { runs: ids });
  const ticked = { runs: ids, ...averagingOf(view) };
  const exported = { ...ticked, order: view.order, columns: view.columns, format };
  return html`
    <div id="ticked" class="bar" role="toolbar" aria-label="Ticked runs">
      <b>${ids.length.toLocaleString("en")} ticked</b>
      <button class="primary" onClick=${() => attempt(() => goTo(ticked, "timeseries", view))}>Chart</button>
      <button disabled=${ids.length < 2} onClick=${() => onOpen(view.ticked)}>Compare</button>
      <button onClick=${() => attempt(() => download(exported))}>Download</button>
      <${Actions} ids=${ids} about=${isCurrent ? about : null} ...${acting} />
      <button class="plain close" aria-label="Untick all" onClick=${() => set(ids, false)}>×</button>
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
