// Tag, note, stop and archive, for the ticked runs or the open one.

import { act } from "./server.js";
import { counted, html, useLayoutEffect, useRef, useState } from "./ui.js";

export function Actions({ ids, about, hasActions, attempt, onArchive }) {
  const [asking, setAsking] = useState();
  if (!hasActions) return null;

  function send(parameters) {
    setAsking();
    attempt(() => act({ runs: ids, ...parameters }), "Working…");
  }

  async function archive() {
    const done = await act({ action: "archive", runs: ids });
    onArchive(done.ids);
    return {
      ...done,
      undo: done.ids.length > 0 && (() => act({ action: "restore", runs: done.ids })),
    };
  }

  const opener = (label, part) =>
    html`<button disabled=${!about} onClick=${() => setAsking({ part, about })}>${label}</button>`;
  return html`
    ${opener("Tag", Tags)} ${opener("Note", Note)} ${about?.live > 0 && opener("Stop", Stop)}
    <button onClick=${() => attempt(archive, "Archiving…")}>Archive</button>
    ${asking && html`<${asking.part} about=${asking.about} send=${send} onClose=${() => setAsking()} />`}
  `;
}

/** `onSubmit` gets the form's fields. */
function Dialog({ title, verb, onSubmit, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  function submit(event) {
    event.preventDefault();
    onSubmit(new FormData(event.target));
  }
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
      <form onSubmit=${submit}>
        <b>${title}</b>
        ${children}
        <div class="bar">
          <button type="button" onClick=${onClose}>Cancel</button>
          <button class="primary">${verb}</button>
        </div>
      </form>
    </dialog>
  `;
}

function Tags({ about, send, onClose }) {
  const { tags } = about;
  function save(fields) {
    const add = fields
      .get("add")
      .split(",")
      .map((tag) => tag.trim())
      .filter(Boolean);
    const remove = tags.filter((_, at) => !fields.has(`keep ${at}`));
    if (add.length || remove.length) send({ action: "tag", add, remove });
    else onClose();
  }
  const kept = (tag, at) =>
    html`<label><input type="checkbox" name="keep ${at}" defaultChecked />${tag}</label>`;
  return html`
    <${Dialog} title="Tags of ${counted(about.count)}" verb="Save" onSubmit=${save} onClose=${onClose}>
      <input name="add" aria-label="Tags to add" placeholder="Add tags, with commas between" autocomplete="off" />
      ${tags.length > 0 && html`<small>Untick a tag to remove it.</small>`} ${tags.map(kept)}
    <//>
  `;
}

function Note({ about, send, onClose }) {
  const { notes } = about;
  const save = (fields) =>
    send({ action: "note", note: fields.get("note").replaceAll("\r\n", "\n") });
  return html`
    <${Dialog} title="Note on ${counted(about.count)}" verb="Save" onSubmit=${save} onClose=${onClose}>
      <textarea name="note" aria-label="Text" rows="5" defaultValue=${notes.length === 1 ? notes[0] : ""} />
      ${notes.length > 1 && html`<p role="alert">This replaces ${notes.length} different notes.</p>`}
    <//>
  `;
}

function Stop({ about, send, onClose }) {
  return html`
    <${Dialog} title="Stop ${counted(about.live)}?" verb="Stop" onClose=${onClose}
      onSubmit=${() => send({ action: "stop" })}>
      <small>As with Ctrl-C. What has been logged is kept.</small>
    <//>
  `;
}
