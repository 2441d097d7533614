// A scatter plot of two columns, for all matching runs. A click opens a run, and a drag ticks runs.

import { queryOf } from "./address.js";
import { colouring, labelOf, labelsOf, scale } from "./scales.js";
import { useAnswer } from "./server.js";
import { classes, counted, html, useLayoutEffect, useMemo, useRef, useState } from "./ui.js";

const MARGIN = { right: 12, top: 6, bottom: 24 };
const TICK_ROOM = { x: 70, y: 36, label: 14 };
const SLANT = { degrees: 30, room: 28 };
const SMALLEST_DRAG = 4;

/** By default, x is the flag with most values, and y is the sorted result or else the first. */
export function firstAxes(columns, page) {
  const flags = columns.filter(({ name }) => name.startsWith("flag_"));
  const results = columns.filter((column) => column.isNumeric && !flags.includes(column));
  const settings = flags.filter(({ name }) => !/seed/i.test(name));
  const spread = (column) =>
    new Set(page.rows.map((row) => row[page.columns.indexOf(column)])).size;
  const [x = columns[0]] = settings.toSorted((a, b) => spread(b) - spread(a));
  const y = results.find(({ name }) => name in page.sorted) ?? results[0] ?? columns[0];
  const colour = settings.find((flag) => flag !== x && !flag.isNumeric);
  return { x: x.source, y: y.source, colour: colour?.source ?? "" };
}

export function Scatter({ view, change, columns, overview, ticks, opened, onOpen }) {
  const axes = [view.x, view.y, view.colour].filter(Boolean);
  const order = view.limit && view.order;
  const { answer, error } = useAnswer("points", { ...queryOf(view), order, axes });
  const [pointed, setPointed] = useState();
  const [x, y, tint] = answer?.axes ?? [];
  const { legend, colours } = colouring(tint);

  const names = new Map(columns.map(({ name, source }) => [source, name]));
  for (const [name, source] of Object.entries(overview?.columns ?? {})) names.set(source, name);
  const menu = (key, label) =>
    html`
      <select aria-label=${label} value=${view[key]} onChange=${(e) => change({ [key]: e.target.value })}>
        ${key === "colour" && html`<option value="">one colour</option>`}
        ${view[key] && !names.has(view[key]) && html`<option>${view[key]}</option>`}
        ${[...names].map(([source, name]) => html`<option value=${source}>${name}</option>`)}
      </select>
    `;
  const key = (value) =>
    html`<span class="key" style=${{ "--key": colours.get(value) }}>${labelOf(tint, value)}</span>`;
  const gaps = y
    ? answer.ids.filter((_, at) => x.values[at] === null || y.values[at] === null)
    : [];
  const aside =
    y && answer.ids[pointed]
      ? `${answer.ids[pointed].split("-").at(-1)}: ${labelOf(x, x.values[pointed])}, ${labelOf(y, y.values[pointed])}`
      : gaps.length > 0 && `No value in ${counted(gaps.length)}`;
  return html`
    <figure id="scatter">
      <figcaption class="bar">
        ${menu("y", "Vertical axis")} against ${menu("x", "Horizontal axis")} in
        ${menu("colour", "Colour")} ${legend.map(key)}
        <small>${error?.message ?? aside}</small>
      </figcaption>
      <${Plot} answer=${answer} ...${{ ticks, opened, onOpen, setPointed }} />
    </figure>
  `;
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "11px system-ui, sans-serif";
const widest = (labels) => Math.max(0, ...labels.map((text) => ruler.measureText(text).width));

function layOut({ ids, axes: [x, y, tint] }, { width, height }) {
  const edge = 16 + widest(labelsOf(y, scale(y, y.labels ? 1000 : 10, false).ticks));
  const room = width - edge - MARGIN.right;
  const across = scale(x, Math.max(2, room / (x.labels ? SLANT.room : TICK_ROOM.x)), true);
  const below = labelsOf(x, across.ticks);
  const long = widest(below);
  // Labels that do not fit side by side are slanted, so that none is dropped or cut.
  const isSlanted = long + 8 > room / below.length;
  const angle = isSlanted ? (SLANT.degrees * Math.PI) / 180 : 0;
  const [before, after] = isSlanted ? [long * Math.cos(angle), 0] : [long / 2, long / 2];
  const [start, end] = across.band && !isSlanted ? [edge, 0] : [Math.max(edge, before), after];
  const wide = width - start - Math.max(MARGIN.right, end);
  const tall = height - MARGIN.top - MARGIN.bottom - long * Math.sin(angle);
  const up = scale(y, Math.max(2, tall / TICK_ROOM[y.labels ? "label" : "y"]), false);
  const left = (value) => start + across.place(value) * wide;
  const top = (value) => MARGIN.top + (1 - up.place(value)) * tall;
  // Jitter for runs with the same x. It comes from the run's id, so that a dot never moves.
  const nudge = (id) =>
    [...id].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 101, 0) / 100 - 0.5;
  const { colour } = colouring(tint);
  const dots = ids.flatMap((id, at) =>
    x.values[at] === null || y.values[at] === null
      ? []
      : [
          {
            id,
            at,
            x: left(x.values[at]) + nudge(id) * Math.min(60, 0.45 * across.band * wide),
            y: top(y.values[at]),
            fill: colour(at),
          },
        ],
  );
  const turn = `rotate(${isSlanted ? -SLANT.degrees : 0})`;
  const beside = labelsOf(y, up.ticks);
  const grid = [
    across.ticks.map(
      (v, at) =>
        html`
        <text transform="translate(${left(v)} ${MARGIN.top + tall + 16}) ${turn}"
          text-anchor=${isSlanted ? "end" : "middle"}>${below[at]}</text>
      `,
    ),
    up.ticks.map(
      (v, at) =>
        html`
        <line x1=${edge} x2=${width - MARGIN.right} y1=${top(v)} y2=${top(v)} />
        <text x=${edge - 8} y=${top(v) + 4} text-anchor="end">${beside[at]}</text>
      `,
    ),
  ];
  return { dots, grid };
}

function Plot({ answer, ticks, opened, onOpen, setPointed }) {
  const svg = useRef();
  const [size, setSize] = useState();
  const [drag, setDrag] = useState();
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setSize(svg.current.getBoundingClientRect()));
    observer.observe(svg.current);
    return () => observer.disconnect();
  }, []);
  const { dots, grid } = useMemo(
    () => (size?.width && answer?.axes.length > 1 ? layOut(answer, size) : { dots: [] }),
    [answer, size],
  );
  const circles = useMemo(() => {
    const circle = ({ id, at, x, y, fill }) =>
      html`
        <circle cx=${x} cy=${y} r=${dots.length > 2000 ? 2 : 4} fill=${fill} data-at=${at}
          class=${classes({ ticked: ticks.has(id) || opened.includes(id) })} />
      `;
    return html`<g>${dots.map(circle)}</g>`;
  }, [dots, ticks, opened]);

  function spot({ clientX, clientY }) {
    const { left, top } = svg.current.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }
  const box = drag && {
    x: Math.min(drag.from.x, drag.to.x),
    y: Math.min(drag.from.y, drag.to.y),
    width: Math.abs(drag.from.x - drag.to.x),
    height: Math.abs(drag.from.y - drag.to.y),
  };

  function press(event) {
    setDrag({ from: spot(event), to: spot(event), id: answer?.ids[event.target.dataset.at] });
    svg.current.setPointerCapture(event.pointerId);
  }

  function move(event) {
    if (drag) setDrag({ ...drag, to: spot(event) });
    else setPointed(event.target.dataset.at);
  }

  function release() {
    const isInside = ({ x, y }) =>
      x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height;
    if (box?.width + box?.height > SMALLEST_DRAG)
      ticks.set(
        dots.filter(isInside).map((dot) => dot.id),
        true,
      );
    else if (drag?.id) onOpen(drag.id);
    setDrag();
  }

  return html`
    <svg ref=${svg} role="img" aria-label="Scatter of ${counted(dots.length)}" onPointerDown=${press}
      onPointerMove=${move} onPointerUp=${release} onPointerCancel=${() => setDrag()}>
      ${grid} ${circles} ${box && html`<rect ...${box} />`}
    </svg>
  `;
}
