// Save writes the user's own files at once. For text with no file, and for vkkit's library, it asks.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { stem } from "./download.js";

const ofLibrary = (files) => files.filter((file) => file.in_library && file.unsaved);
const listed = (names) => `${names.join(", ")} ${names.length > 1 ? "are" : "is"}`;

export function useSaving(link, command) {
  const [asking, setAsking] = useState(null); // the path that the dialog offers

  async function saveAs() {
    const last = await command("copy_path");
    if (last !== undefined) setAsking(last ?? firstPath(link.state));
  }

  async function save() {
    if ((await command("save")) === undefined) return;
    const { files } = link.state;
    if (ofLibrary(files).length > 0 || files.some((file) => !file.onDisk)) await saveAs();
    else setAsking(null);
  }
  return { save, saveAs, asking, setAsking };
}

/** A shader of the user's own stays where it is, and only the library's includes get copies. */
function firstPath({ files: [main], missing }) {
  if (!main.onDisk) return `${stem(main.label)}.comp`;
  return main.in_library || missing.some(({ name }) => name === main.name) ? `my_${main.label}` : main.name;
}

const forChain = ({ files: [main], shaders }) =>
  shaders > 1 ? ` The path is for the first step, ${main.label}. Other steps go beside it.` : "";

function reason({ files }) {
  const held = ofLibrary(files).map((file) => file.label);
  if (held.length) return `${listed(held)} part of vkkit's library.`;
  return files.every((file) => file.onDisk)
    ? "Save the shader under another name."
    : "This shader has no file.";
}

export function SaveAs({ bench: { state, editor, command, asking, setAsking } }) {
  const [path, setPath] = useState(asking);
  const [inTheWay, setInTheWay] = useState([]);
  const input = useRef();
  useLayoutEffect(() => input.current.focus(), []);

  function close() {
    setAsking(null);
    editor.view.focus();
  }

  async function copy(replace) {
    const found = await command("copy", { path, replace });
    setInTheWay(found ?? []);
    if (found?.length === 0) close();
  }

  function onInput({ target }) {
    setPath(target.value);
    setInTheWay([]);
  }

  const overwrite = async () => (await command("save", { library: true })) === undefined || close();
  const replace = inTheWay.length > 0;
  return (
    <div class={replace ? "vk-banner" : "vk-banner vk-notice"} role="dialog" aria-label="Save">
      <span>
        {replace
          ? `${listed(inTheWay)} there already. What is replaced stays in History.`
          : reason(state) + forChain(state)}
      </span>
      <input
        type="text"
        aria-label="Path"
        title="From the notebook's folder. The includes that it needs are saved beside it."
        ref={input}
        spellcheck={false}
        value={path}
        onInput={onInput}
        onKeyDown={({ key }) => (key === "Escape" ? close() : key === "Enter" && path.trim() && copy(false))}
      />
      <button class="vk-primary" disabled={!path.trim()} onClick={() => copy(replace)}>
        {replace ? "Replace" : "Save a copy"}
      </button>
      {ofLibrary(state.files).length > 0 && !replace && (
        <button onClick={overwrite}>Overwrite the library</button>
      )}
      <button onClick={close}>Cancel</button>
    </div>
  );
}
