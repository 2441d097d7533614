// Offers column names for the word that is being typed.

const MOST_CHOICES = 12;

export function complete(input, list, names) {
  let chosen = 0;

  // The word before the caret, unless that is inside a quoted text.
  function typed() {
    const before = input.value.slice(0, input.selectionStart);
    const rest = before.replace(/`[^`]*`|'[^']*'|"[^"]*"/g, " ");
    return /['"]/.test(rest) ? "" : (rest.match(/`[^`]*$|(?<![\w.])[a-z_][\w./]*$/i)?.[0] ?? "");
  }

  function offer() {
    const word = typed().replace("`", "").toLowerCase();
    const place = (name) => name.toLowerCase().replace(/^`?(flag_|metric_)?/, "").indexOf(word);
    const isKeyword = ["and", "or", "not", "in", "is"].includes(word);
    const fits = names().filter((name) => word && !isKeyword && name.toLowerCase().includes(word));
    fits.sort((a, b) => Math.sign(Math.abs(place(a))) - Math.sign(Math.abs(place(b))));
    const items = fits.slice(0, MOST_CHOICES).map((name) => {
      const item = Object.assign(document.createElement("li"), { textContent: name, role: "option" });
      item.onmousedown = (event) => accept(event, name);
      return item;
    });
    list.replaceChildren(...items);
    list.hidden = !items.length || names().includes(typed());
    choose(0);
  }

  function choose(index) {
    chosen = (index + list.children.length) % list.children.length;
    [...list.children].forEach((item, at) => (item.ariaSelected = String(at === chosen)));
  }

  function accept(event, name) {
    event.preventDefault();
    const end = input.selectionStart;
    input.setRangeText(`${name} `, end - typed().length, end, "end");
    list.hidden = true;
  }

  input.addEventListener("input", offer);
  input.addEventListener("blur", () => (list.hidden = true));
  input.addEventListener("keydown", (event) => {
    if (list.hidden) return;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) {
      event.preventDefault();
      choose(chosen + move);
    } else if (event.key === "Tab" || event.key === "Enter") {
      accept(event, list.children[chosen].textContent);
    } else if (event.key === "Escape") {
      list.hidden = true;
    }
  });
}
