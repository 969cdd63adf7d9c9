import { useEffect, useRef } from "preact/hooks";
import { huntOptions } from "./studies.jsx";

export function Toolbar({ bench }) {
  const { state, editor, command } = bench;
  const { files = [] } = state;
  const marks = bench.overtaken ? [] : ((state.problem ?? state.result)?.marks ?? []);
  const savable = files.some((file) => !file.onDisk || file.unsaved);
  const changed = files.some((file) => file.unsaved) || state.controls?.some((control) => control.moved);

  // A trace may open a file whose tab is out of sight. scrollIntoView would move the notebook too.
  const strip = useRef();
  useEffect(() => {
    const tab = strip.current.querySelector("[aria-selected=true]")?.getBoundingClientRect();
    const { left, right } = strip.current.getBoundingClientRect();
    if (tab) strip.current.scrollLeft += Math.min(tab.left - left, Math.max(tab.right - right, 0));
  }, [editor.file]);

  function hunt() {
    bench.open("hunt");
    command("study", { study: "hunt", ...huntOptions(bench) });
  }

  return (
    <div class="vk-toolbar">
      <div class="vk-strip" role="tablist" aria-label="Files" ref={strip}>
        {files.map(({ name, label, unsaved }) => (
          <button
            role="tab"
            aria-selected={name === editor.file}
            title={name}
            onClick={() => editor.open(name)}
          >
            <span
              class={
                marks.some((mark) => mark.file === name && mark.line && mark.kind !== "warning")
                  ? "vk-bad"
                  : ""
              }
            >
              {label}
            </span>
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
      {state.program && (
        <button
          title="See the recorded command, and run it with this text"
          onClick={() => bench.open("program")}
        >
          Run the program…
        </button>
      )}
      <button class="vk-stop" disabled={!state.activity && !state.looking} onClick={() => command("stop")}>
        Stop
      </button>
      <button
        title="Back to the saved source and the controls' first values. The present state goes to the history."
        disabled={!changed}
        onClick={() => command("revert")}
      >
        Revert
      </button>
      <button title="Ctrl+S" disabled={!savable} onClick={bench.save}>
        Save
      </button>
      <button
        class="vk-expand"
        aria-label="Expand"
        title={bench.expanded ? "Back to the notebook" : "Fill the window"}
        aria-pressed={bench.expanded}
        onClick={() => bench.setExpanded(!bench.expanded)}
      >
        <svg viewBox="0 0 12 12">
          <path
            d={bench.expanded ? "M1 7h4v4M11 5H7V1M5 7l-4 4M7 5l4-4" : "M1 7v4h4M11 5V1H7M5 7l-4 4M7 5l4-4"}
          />
        </svg>
      </button>
    </div>
  );
}
