// The panel beside the table: a run's page with its live output, or a comparison of runs.

import { Actions } from "./actions.js";
import { ask, poll, useAnswer } from "./server.js";
import { counted, html, listen, useEffect, useRef, useState } from "./ui.js";

const OUTPUT_MS = 1000;
const MOST_PIECES = 5000;

export function Panel({ ids, onClose, onFollow, ...props }) {
  const { answer, isCurrent, error } = useAnswer("about", { runs: ids });
  const [hasOutput, setHasOutput] = useState(false);
  const [about, isOne] = [isCurrent ? answer : null, ids.length === 1];
  const isLive = about?.live > 0;
  useEffect(() => setHasOutput((has) => has || isLive), [isLive]);
  const controls = html`
    <button aria-pressed=${hasOutput} onClick=${() => setHasOutput(!hasOutput)}>Output</button>
    <${Actions} ids=${ids} about=${about} ...${props} />
  `;
  return html`
    <aside aria-label=${isOne ? `Run ${ids[0]}` : "Comparison"}>
      <div class="bar">
        ${isOne ? controls : html`<b>${counted(ids.length)} compared</b>`}
        <button class="plain close" aria-label="Close" onClick=${onClose}>×</button>
      </div>
      ${(about || error) && html`<${Page} key=${ids.join()} ids=${ids} version=${answer?.version} onClose=${onClose} onFollow=${onFollow} />`}
      ${isOne && hasOutput && html`<${Output} key="output of ${ids[0]}" id=${ids[0]} />`}
    </aside>
  `;
}

/** The frame runs no script. Updates are written into it, which keeps the scroll position. */
function Page({ ids, version, onClose, onFollow }) {
  const [frame, setFrame] = useState();
  const [page, setPage] = useState({});
  useEffect(() => {
    const request = new AbortController();
    const show = (found) => request.signal.aborted || setPage(found);
    ask("page", { runs: ids }).then(show, (error) => show({ error }));
    return () => request.abort();
  }, [version]);
  useEffect(() => {
    if (!frame || !page.html || String(frame.getSelection())) return;
    const unfolded = [...frame.querySelectorAll("details")].map((part) => part.open);
    frame.documentElement.innerHTML = page.html;
    for (const [at, part] of frame.querySelectorAll("details").entries()) {
      part.open = unfolded[at] ?? part.open;
    }
  }, [frame, page]);
  useEffect(() => frame && listen(frame, "keydown", ({ key }) => key === "Escape" && onClose()));
  useEffect(() => frame && listen(frame, "click", openRelative));

  function openRelative(event) {
    const link = event.target.closest("a[data-run]");
    if (!link) return;
    event.preventDefault();
    onFollow(link.dataset.run);
  }
  if (page.error) return html`<p role="alert">${page.error.message}</p>`;
  return html`
    <iframe title="Page" sandbox="allow-same-origin" srcdoc="<!doctype html>"
      onLoad=${(event) => setFrame(event.target.contentDocument)} />
  `;
}

/** The output follows its last line, unless the reader has scrolled up. */
function Output({ id }) {
  const text = useRef();
  const [footnote, setFootnote] = useState("");
  useEffect(() => {
    let first = 0;
    function append({ text: more, skipped, next, status }) {
      const box = text.current;
      const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 20;
      if (skipped) box.append(`[… ${counted(skipped, "byte")} left out …]\n`);
      if (more) box.append(more);
      while (box.childNodes.length > MOST_PIECES) box.firstChild.remove();
      if (isAtEnd) box.scrollTop = box.scrollHeight;
      first = next;
      setFootnote(next ? status : `${status}, with no output`);
    }
    const look = (isWanted) =>
      ask("output", { runs: id, first }).then(
        (found) => isWanted() && append(found),
        (error) => setFootnote(error.message),
      );
    return poll(look, OUTPUT_MS);
  }, []);
  return html`<pre ref=${text} role="log" tabindex="0"></pre><small>${footnote}</small>`;
}
