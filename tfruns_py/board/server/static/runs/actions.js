// Tag, note, stop and archive, for the ticked runs or the open one.

import { act, ask } from "./server.js";
import { counted, html, single, useLayoutEffect, useRef, useState } from "./ui.js";

const MOST_NAMED = 8;

/** `hidden` are those of `ids` that the table does not show. */
export function Actions({ ids, hidden = [], about, hasActions, attempt, onArchive }) {
  const [asking, setAsking] = useState();
  if (!hasActions) return null;

  function send(parameters) {
    setAsking();
    attempt(() => act({ runs: ids, ...parameters }), "Working…");
  }

  function archive() {
    setAsking();
    attempt(async () => {
      const done = await act({ action: "archive", runs: ids });
      onArchive(done.ids);
      const undo = done.ids.length > 0 && (() => act({ action: "restore", runs: done.ids }));
      return { ...done, undo };
    }, "Archiving…");
  }

  // Fetch the tags and notes again, or a dialog opened just after a change would save old values.
  const open = (part) =>
    attempt(async () => setAsking({ part, about: await ask("about", { runs: ids }) }));
  const opener = (label, part) =>
    html`<button onClick=${single(() => open(part))}>${label}</button>`;
  const props = { about: asking?.about, hidden, send, archive, onClose: () => setAsking() };
  return html`
    ${opener("Tag", Tags)} ${opener("Note", Note)} ${about?.live > 0 && opener("Stop", Stop)}
    <button onClick=${single(hidden.length ? () => open(Archive) : archive)}>Archive</button>
    ${asking && html`<${asking.part} ...${props} />`}
  `;
}

/** `onSubmit` gets the form's fields. */
function Dialog({ title, verb, hidden, onSubmit, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  function submit(event) {
    event.preventDefault();
    onSubmit(new FormData(event.target));
  }
  const names = hidden.slice(0, MOST_NAMED).map((id) => id.split("-").at(-1));
  const unseen = `${counted(hidden.length)} that the table does not show: ${names.join(", ")}`;
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
      <form onSubmit=${submit}>
        <b>${title}</b>
        ${hidden.length > 0 && html`<p role="alert">This includes ${unseen}${hidden[MOST_NAMED] ? ", …" : "."}</p>`}
        ${children}
        <div class="bar">
          <button type="button" onClick=${onClose}>Cancel</button>
          <button class="primary" onClick=${single(() => {})}>${verb}</button>
        </div>
      </form>
    </dialog>
  `;
}

function Tags({ about, send, ...dialog }) {
  const { tags } = about;
  function save(fields) {
    const add = fields
      .get("add")
      .split(",")
      .map((tag) => tag.trim())
      .filter(Boolean);
    const remove = tags.filter((_, at) => !fields.has(`keep ${at}`));
    if (add.length || remove.length) send({ action: "tag", add, remove });
    else dialog.onClose();
  }
  const kept = (tag, at) =>
    html`<label><input type="checkbox" name="keep ${at}" defaultChecked />${tag}</label>`;
  return html`
    <${Dialog} title="Tags of ${counted(about.count)}" verb="Save" onSubmit=${save} ...${dialog}>
      <input name="add" aria-label="Tags to add" placeholder="Add tags, with commas between" autocomplete="off" />
      ${tags.length > 0 && html`<small>Untick a tag to remove it.</small>`} ${tags.map(kept)}
    <//>
  `;
}

function Note({ about, send, ...dialog }) {
  const { notes } = about;
  const save = (fields) =>
    send({ action: "note", note: fields.get("note").replaceAll("\r\n", "\n") });
  return html`
    <${Dialog} title="Note on ${counted(about.count)}" verb="Save" onSubmit=${save} ...${dialog}>
      <textarea name="note" aria-label="Text" rows="5" defaultValue=${notes.length === 1 ? notes[0] : ""} />
      ${notes.length > 1 && html`<p role="alert">This replaces ${notes.length} different notes.</p>`}
    <//>
  `;
}

function Archive({ about, archive, ...dialog }) {
  return html`
    <${Dialog} title="Archive ${counted(about.count)}?" verb="Archive" onSubmit=${archive} ...${dialog} />
  `;
}

function Stop({ about, send, ...dialog }) {
  return html`
    <${Dialog} title="Stop ${counted(about.live)}?" verb="Stop" ...${dialog}
      onSubmit=${() => send({ action: "stop" })}>
      <small>As with Ctrl-C. What has been logged is kept.</small>
    <//>
  `;
}
