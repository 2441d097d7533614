// TensorBoard's HParams tab fetches its columns only once. When we make it fetch them again, it
// forgets the viewer's filters, chosen columns and sort order, so this restores them by name.

const nameOf = ({ info }) => JSON.stringify(info.name);

function keptFilter(old, { filter, info }) {
  if (old.domainDiscrete?.some((each) => !each.checked) && info.domainDiscrete) {
    const ticked = old.domainDiscrete.filter((each) => each.checked).map((each) => each.value);
    const choice = (value) => ({ value, checked: ticked.includes(value) });
    return { domainDiscrete: info.domainDiscrete.map(choice) };
  }
  const fits = old.interval ? filter.interval : old.regexp && info.type === "DATA_TYPE_STRING";
  return fits ? old : filter;
}

function setKeepingChoices(path, value) {
  const set = (...change) => Object.getPrototypeOf(this).set.call(this, ...change);
  if (!(["_hparams", "_metrics"].includes(path) && this[path])) return set(path, value);
  const earlier = new Map(this[path].map((column) => [nameOf(column), column]));
  for (const column of value) {
    const old = earlier.get(nameOf(column));
    if (old)
      Object.assign(column, { displayed: old.displayed, filter: keptFilter(old.filter, column) });
  }
  const names = () => [...this._hparams, ...this._metrics].map(nameOf);
  if (path === "_hparams") {
    const sortedBy = names()[this._sortByIndex];
    set("_sortByIndex", undefined);
    // Wait until the metrics are set too, and the sort menu has its new items.
    setTimeout(() => names().includes(sortedBy) && set("_sortByIndex", names().indexOf(sortedBy)));
  }
  set(path, value);
}

export function reloadHParamsColumns() {
  const pane = document
    .querySelector("tf-hparams-dashboard")
    ?.shadowRoot.querySelector("tf-hparams-main")
    .shadowRoot.querySelector("tf-hparams-query-pane");
  if (!pane) return;
  pane.set = setKeepingChoices;
  pane._computeExperimentAndRelatedProps();
}
