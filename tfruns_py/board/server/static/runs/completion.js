// A text field that offers column names and functions for the word that is being typed.

import { html, useField, useState } from "./ui.js";

const MOST_CHOICES = 12;
const KEYWORDS = ["and", "or", "not", "in", "is"];
const LAST_WORD =
  /`[^`]*$|(?<![\p{IDC}\p{Join_Control}.])[\p{L}_](?:[\p{IDC}./]|\p{Join_Control})*$/u;
const NONE = -1;

// The word before the caret, unless that is inside a quoted text.
function wordAt(input) {
  const rest = input.value.slice(0, input.selectionStart).replace(/`[^`]*`|'[^']*'|"[^"]*"/g, " ");
  return /['"]/.test(rest) ? "" : (rest.match(LAST_WORD)?.[0] ?? "");
}

function choicesFor(typed, words) {
  const word = typed.replace("`", "").toLowerCase();
  if (!word || KEYWORDS.includes(word) || words.includes(typed)) return [];
  const begins = (name) =>
    name
      .toLowerCase()
      .replace(/^`?(flag_|metric_)?/, "")
      .startsWith(word);
  const fits = words.filter((name) => name.toLowerCase().includes(word));
  return fits.sort((a, b) => begins(b) - begins(a)).slice(0, MOST_CHOICES);
}

/**
 * `onType` is called after each change, with whether completions are showing. Tab accepts the first
 * completion. Enter accepts only one that was selected with the arrow keys.
 */
export function Completing({ id, words, value, onType, onEnter, ...attributes }) {
  const field = useField(value);
  const [choices, setChoices] = useState([]);
  const [chosen, setChosen] = useState(NONE);

  function offer() {
    const found = choicesFor(wordAt(field.current), words);
    setChoices(found);
    setChosen(NONE);
    onType(found.length > 0);
  }

  function accept(event, word) {
    const [input, end] = [field.current, field.current.selectionStart];
    event.preventDefault();
    input.setRangeText(
      word.endsWith("(") ? word : `${word} `,
      end - wordAt(input).length,
      end,
      "end",
    );
    close();
  }

  function close() {
    setChoices([]);
    setChosen(NONE);
    onType(false);
  }

  function onKeyDown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Enter" && !choices[chosen]) {
      close();
      onEnter(field.current.value.trim());
    } else if (choices.length && move) {
      event.preventDefault();
      setChosen((chosen + move < 0 ? choices.length - 1 : chosen + move) % choices.length);
    } else if (choices.length && (event.key === "Tab" || event.key === "Enter")) {
      accept(event, choices[chosen] ?? choices[0]);
    } else if (choices.length && event.key === "Escape") {
      if (!event.target.closest("[popover]")) event.preventDefault(); // let a menu close too
      close();
    }
  }

  const option = (word, at) =>
    html`
      <li id="${id}-${at}" role="option" aria-selected=${at === chosen}
        onMouseDown=${(event) => accept(event, word)}>${word}</li>
    `;
  return html`
    <div class="completing">
      <input ref=${field} role="combobox" autocomplete="off" spellcheck=${false} aria-controls=${id}
        aria-expanded=${choices.length > 0} aria-activedescendant=${choices[chosen] && `${id}-${chosen}`}
        onInput=${offer} onKeyDown=${onKeyDown} onBlur=${() => setChoices([])} ...${attributes} />
      <ul id=${id} role="listbox" hidden=${!choices.length}>${choices.map(option)}</ul>
    </div>
  `;
}
