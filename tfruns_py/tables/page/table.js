// Sorts and searches the table. Where scripts do not run, the page is the whole table as it is.
const FIRST_ROWS = 500;

// A browser takes many seconds to lay out ten thousand rows, so none shows until we have chosen.
document.documentElement.className = "loading";

addEventListener("DOMContentLoaded", () => {
  const [search, count, showAll] = document.querySelector("header").children;
  const body = document.querySelector("tbody");
  const rows = [...body.rows].map((element, place) => ({ element, place }));
  let sorted = rows;
  let most = FIRST_ROWS;

  function textOf(row) {
    row.text ??= [...row.element.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    return row.text;
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = sorted.filter((row) => words.every((word) => textOf(row).includes(word)));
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
