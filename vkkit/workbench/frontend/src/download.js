export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** For a file's name: "rms_norm" from "rms_norm.comp". */
export const stem = (name) =>
  name
    .replace(/\.\w+$/, "")
    .replace(/[^\p{L}\d_-]+/gu, " ")
    .trim();
