// Typed text that Python has not confirmed. A busy kernel may be restarted before it reads its messages, so
// the browser keeps the text for the next workbench with the same journal. Each page has a key of its own.
const prefix = ({ journal }) => `vkkit-unsent:${journal}:`;

/** Store a page's edits, each with the confirmed text that it was typed over. With none, clear its store. */
export function storeUnsent(state, page, edits) {
  const stored = edits.map(({ name, text }) => ({ name, text, base: state[`text:${name}`] }));
  try {
    if (stored.length && state.journal) localStorage.setItem(prefix(state) + page, JSON.stringify(stored));
    else localStorage.removeItem(prefix(state) + page);
  } catch {} // storage is full or forbidden, and the edits are still on their way
}

/** A pair for each page that has stored edits: its name, and those edits. */
export function loadUnsent(state) {
  try {
    return Object.entries(localStorage)
      .filter(([key]) => key.startsWith(prefix(state)))
      .map(([key, edits]) => [key.slice(prefix(state).length), JSON.parse(edits)]);
  } catch {
    return [];
  }
}
