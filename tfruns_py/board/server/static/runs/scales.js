// Turns the values of a scatter plot's axis into positions from 0 to 1, ticks and colours.

const FEW = 10;
const PALETTE = [
  "#3b82d6",
  "#e8710a",
  "#1e9e6a",
  "#d0459b",
  "#8b62d9",
  "#c9a100",
  "#17a2b8",
  "#8a8f98",
];

const distinct = (values) => [...new Set(values)].filter((v) => v !== null).sort((a, b) => a - b);

export const labelOf = ({ labels }, value, digits = 6) =>
  labels ? labels[value] : String(Number(value.toPrecision(digits)));

/** Returns the ticks' labels, with more digits if two would otherwise be the same. */
export function labelsOf(axis, ticks) {
  const short = ticks.map((value) => labelOf(axis, value));
  return new Set(short).size < ticks.length ? ticks.map((v) => labelOf(axis, v, 14)) : short;
}

/** Categories are spaced evenly, with a tick each. With `spreadsFew`, so are a few numbers. */
export function scale(axis, mostTicks, spreadsFew) {
  const values = distinct(axis.values);
  if (axis.labels || values.length === 1 || (spreadsFew && values.length <= FEW)) {
    const places = new Map(values.map((value, at) => [value, (at + 0.5) / values.length]));
    const ticks = thinned(values, mostTicks);
    return { place: (value) => places.get(value), ticks, band: 1 / values.length };
  }
  const [least, middle, most] = [values[0], values[values.length >> 1], values.at(-1)];
  const isLogarithmic = least > 0 && most > 100 * least && middle < most / 6;
  const warp = isLogarithmic ? Math.log10 : (value) => value;
  const [low, high] = [warp(least), warp(most)];
  const place = (value) => 0.04 + (0.92 * (warp(value) - low)) / (high - low);
  if (!isLogarithmic)
    return { place, ticks: steps(low, high, roundStep((high - low) / mostTicks)), band: 0 };
  const powers = steps(low, high, 1).map((power) => 10 ** power);
  return { place, ticks: thinned(powers, mostTicks), band: 0 };
}

const thinned = (ticks, most) => ticks.filter((_, at) => at % Math.ceil(ticks.length / most) === 0);

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

function steps(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, at) => (first + at) * step,
  );
}

/** Gives a few categories a colour each, and other values a gradient by their rank. */
export function colouring(axis) {
  const values = distinct(axis?.values ?? []);
  const isFew = values.length <= PALETTE.length;
  const ramp = (part) => `oklch(${0.5 + 0.28 * part} 0.15 ${285 - 200 * part})`;
  const colours = new Map(
    values.map((v, at) => [
      v,
      isFew && axis.labels ? PALETTE[at] : ramp(at / (values.length - 1 || 1)),
    ]),
  );
  const legend = isFew ? values : [values[0], values[values.length >> 1], values.at(-1)];
  return {
    colour: (at) => (axis ? (colours.get(axis.values[at]) ?? "gray") : PALETTE[0]),
    legend,
    colours,
  };
}
