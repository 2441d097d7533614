// The Runs tab, which TensorBoard loads in a frame. Its parts are in `runs/`.

import { ask } from "./runs/server.js";
import { html } from "./runs/ui.js";
import { Workbench } from "./runs/workbench.js";
import { render as mount } from "./vendor/preact.js";

function followTheme() {
  const { body } = parent.document;
  const apply = () => document.documentElement.classList.toggle("dark", body.matches(".dark-mode"));
  new MutationObserver(apply).observe(body, { attributeFilter: ["class"] });
  apply();
}

function loadStyle() {
  const link = Object.assign(document.createElement("link"), {
    rel: "stylesheet",
    href: "runs.css",
  });
  document.head.append(link);
  return new Promise((resolve) => link.addEventListener("load", resolve));
}

export async function render() {
  followTheme();
  const [board] = await Promise.all([ask("state"), loadStyle()]);
  document.body.replaceChildren();
  mount(html`<${Workbench} start=${board} />`, document.body);
}
