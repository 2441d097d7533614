// A browser may deny storage to a frame in another site's page, such as a notebook's.
// TensorBoard does not start without it, so there it gets a substitute in memory.

try {
  window.localStorage.getItem("");
} catch {
  const items = new Map();
  const value = {
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, text) => items.set(key, String(text)),
    removeItem: (key) => items.delete(key),
  };
  Object.defineProperty(window, "localStorage", { value });
}
