// The keyboard shortcuts of the whole tab. Those that tick and open a row are in `rows.js`.

const STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

export const KEY_HELP = "/ filter · ↑↓ move · Space tick · Enter open · Esc close";

export const filterField = () => document.querySelector("#where input");

export function onKey(event, { onMove, onEscape }) {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select, pre");
  const isElsewhere = document.querySelector("dialog[open], :popover-open");
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || isElsewhere)
    return;
  const step = STEPS[event.key];
  const leavesFilter = event.key === "ArrowDown" && event.target === filterField();
  if (event.key === "Escape") {
    onEscape();
  } else if (event.key === "/" && !isTyping) {
    event.preventDefault();
    filterField().focus();
    filterField().select();
  } else if (step && (!isTyping || leavesFilter)) {
    event.preventDefault();
    const rows = [...document.querySelectorAll("tr[data-ids]")];
    const row = rows[rows.indexOf(event.target.closest("tr")) + step];
    row?.focus();
    if (row && !row.matches(".group")) onMove(row.dataset.ids);
  }
}
