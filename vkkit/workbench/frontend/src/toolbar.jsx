import { download } from "./download.js";
import { huntOptions } from "./studies.jsx";

export function Toolbar({ bench }) {
  const { state, editor, command } = bench;
  const { files = [] } = state;
  const marks = (state.problem ?? state.result)?.marks ?? [];
  const savable = files.some((file) => file.onDisk && file.unsaved);
  const changed = files.some((file) => file.unsaved) || state.controls?.some((control) => control.moved);

  function hunt() {
    bench.open("hunt");
    command("study", { study: "hunt", ...huntOptions(bench) });
  }

  return (
    <div class="vk-toolbar">
      <div class="vk-strip" role="tablist" aria-label="Files">
        {files.map(({ name, label, unsaved }) => (
          <button
            role="tab"
            aria-selected={name === editor.file}
            title={name}
            onClick={() => editor.open(name)}
          >
            <span class={marks.some((mark) => mark.file === name && mark.line) ? "vk-bad" : ""}>{label}</span>
            <span class="vk-unsaved" title="Not saved" aria-hidden data-shown={unsaved} />
          </button>
        ))}
      </div>
      <label title="Run as you type">
        <input
          type="checkbox"
          checked={state.live}
          onChange={(e) => command("live", { on: e.target.checked })}
        />
        Live
      </label>
      <button title="Ctrl+Enter" onClick={() => editor.send(true)}>
        Run
      </button>
      <button title="Search for a case that fails" onClick={hunt}>
        Hunt
      </button>
      <button class="vk-stop" disabled={!state.activity} onClick={() => command("stop")}>
        Stop
      </button>
      <button
        title="Back to the saved source and the controls' first values. The present state goes to the history."
        disabled={!changed}
        onClick={() => command("revert")}
      >
        Revert
      </button>
      {files.some((file) => file.onDisk) && (
        <button title="Ctrl+S" disabled={!savable} onClick={() => command("save")}>
          Save
        </button>
      )}
      {files.some((file) => file.name === editor.file && !file.onDisk) && (
        <button
          title="This text has no file"
          onClick={() => download("shader.comp", editor.view.state.doc.toString())}
        >
          Download
        </button>
      )}
    </div>
  );
}
