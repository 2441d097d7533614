// Shared building blocks. `html` puts each value into the page as text, never as markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { useLayoutEffect, useRef } from "../vendor/preact-hooks.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/preact-hooks.js";

export const html = htm.bind(h);

export const counted = (count, noun = "run") =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The class names whose values are true. */
export const classes = (named) =>
  Object.keys(named)
    .filter((name) => named[name])
    .join(" ");

/** Adds an event listener, and returns a function that removes it. */
export function listen(target, kind, listener) {
  target.addEventListener(kind, listener);
  return () => target.removeEventListener(kind, listener);
}

/** Wraps a click handler to swallow a double click's second click, which may land elsewhere. */
export const single = (work) => () => {
  function swallow(event) {
    if (event.detail < 2) return document.removeEventListener("click", swallow, true);
    event.preventDefault();
    event.stopPropagation();
  }
  document.addEventListener("click", swallow, true);
  work();
};

/** Returns a ref for an uncontrolled text field, which is set to `value` whenever that changes. */
export function useField(value) {
  const field = useRef();
  useLayoutEffect(() => {
    if (field.current.value.trim() !== value) field.current.value = value;
  }, [value]);
  return field;
}
