// Save writes the user's own files at once. For text with no file, and for vkkit's library, it asks.
import { useState } from "preact/hooks";
import { stem } from "./download.js";

const ofLibrary = (files) => files.filter((file) => file.in_library && file.unsaved);

export function useSaving(link, command) {
  const [asking, setAsking] = useState(false);
  async function save() {
    await command("save");
    const { files } = link.state;
    setAsking(ofLibrary(files).length > 0 || files.some((file) => !file.onDisk));
  }
  return { save, asking, setAsking };
}

export function SaveAs({ bench: { state, command, setAsking } }) {
  const [main] = state.files;
  const [path, setPath] = useState(main.onDisk ? `my_${main.label}` : `${stem(main.label)}.comp`);
  const held = ofLibrary(state.files).map((file) => file.label);
  const finish = async (method, args) => (await command(method, args)) === undefined || setAsking(false);
  const copy = () => finish("copy", { path });
  return (
    <div class="vk-banner vk-notice" role="dialog" aria-label="Save">
      <span>
        {held.length
          ? `${held.join(", ")} ${held.length > 1 ? "are" : "is"} part of vkkit's library.`
          : "This shader has no file."}
      </span>
      <input
        type="text"
        aria-label="Path"
        title="From the notebook's folder. Edited includes are saved beside it."
        spellcheck={false}
        value={path}
        onInput={(e) => setPath(e.target.value)}
        onKeyDown={(e) => e.key === "Enter" && copy()}
      />
      <button class="vk-primary" disabled={!path.trim()} onClick={copy}>
        Save a copy
      </button>
      {held.length > 0 && (
        <button onClick={() => finish("save", { library: true })}>Overwrite the library</button>
      )}
      <button onClick={() => setAsking(false)}>Cancel</button>
    </div>
  );
}
