// Typed text that Python has not confirmed. A busy kernel may be restarted before it reads its messages, so
// the browser keeps the text for the next workbench with the same journal.
const key = ({ journal }) => `vkkit-unsent:${journal}`;

/** Store the edits, each with the confirmed text that it was typed over. With none, clear the store. */
export function storeUnsent(state, edits) {
  const stored = edits.map(({ name, text }) => ({ name, text, base: state[`text:${name}`] }));
  try {
    if (stored.length && state.journal) localStorage.setItem(key(state), JSON.stringify(stored));
    else localStorage.removeItem(key(state));
  } catch {} // storage is full or forbidden, and the edits are still on their way
}

export function loadUnsent(state) {
  try {
    return JSON.parse(localStorage.getItem(key(state))) ?? [];
  } catch {
    return [];
  }
}
