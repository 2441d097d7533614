// Sorts and searches the table. Where scripts do not run, the page is the whole table as it is.
const FIRST_ROWS = 500;

// A browser takes many seconds to lay out ten thousand rows, so none shows until we have chosen.
document.documentElement.className = "loading";

// Whether a cell has a word. A number must be there whole: 0.1 is not in 0.15, nor in 10.1.
function testFor(word) {
  if (!/^-?\d*\.?\d+(e[-+]?\d+)?$/.test(word)) return ({ text }) => text.includes(word);
  const literal = word.replace(/[.+]/g, "\\$&");
  const whole = new RegExp(`(?<!\\d\\.?)${literal}(?!\\.?\\d)`);
  return ({ text, isNumber }) =>
    isNumber ? Number.parseFloat(text) === Number(word) : whole.test(text);
}

addEventListener("DOMContentLoaded", () => {
  const [search, count, showAll] = document.querySelector("header").children;
  const body = document.querySelector("tbody");
  const rows = [...body.rows].map((element, place) => ({ element, place }));
  let sorted = rows;
  let most = FIRST_ROWS;

  function cellsOf(row) {
    row.cells ??= [...row.element.cells].map((cell) => ({
      text: cell.textContent.toLowerCase(),
      isNumber: cell.matches(".number"),
    }));
    return row.cells;
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const tests = words.map(testFor);
    const found = sorted.filter((row) => tests.every((test) => cellsOf(row).some(test)));
    body.replaceChildren();
    for (const row of found.slice(0, most)) body.append(row.element);
    const [matching, all] = [found.length, rows.length].map((n) => n.toLocaleString("en"));
    const total = `${words.length ? `${matching} of ` : ""}${all} row${all === "1" ? "" : "s"}`;
    showAll.hidden = found.length <= most;
    count.value = showAll.hidden ? total : `${total}, the first ${most} shown`;
  }

  // Numbers sort greatest first, and the rest least first. Then the other way, and then not at all.
  function sortBy(heading) {
    const ways = ["ascending", "descending"];
    if (heading.matches(".number")) ways.reverse();
    const way = ways[ways.indexOf(heading.getAttribute("aria-sort")) + 1];
    document.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    sorted = rows;
    if (way) {
      heading.setAttribute("aria-sort", way);
      const ranks = JSON.parse(heading.dataset.ranks);
      const sign = way === "ascending" ? 1 : -1;
      const key = (row) => sign * ranks[row.place] || rows.length + 1;
      sorted = [...rows].sort((a, b) => key(a) - key(b));
    }
    draw();
  }

  for (const heading of document.querySelectorAll("th")) {
    heading.addEventListener("click", () => sortBy(heading));
  }
  search.addEventListener("input", draw);
  showAll.addEventListener("click", () => {
    most = Infinity;
    draw();
  });
  draw();
  document.documentElement.className = "ready";
});
