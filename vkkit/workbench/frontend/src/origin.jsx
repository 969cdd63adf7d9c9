// The line above a recorded dispatch's editor: where it is from, and what its GLSL is worth.
const MATCHES = {
  module: ["vk-good", "compiles to the recorded module"],
  results: ["vk-warned", "matches its interface and results, but is other code"],
  different: ["vk-bad", "is not the recorded shader"],
  unverified: ["vk-warned", "may not be the recorded shader"],
};

export function Origin({ bench: { state, editor, setExpanded }, back }) {
  const { title, match, reason, note } = state.origin;
  const edited = editor.ahead || state.changed;

  function leave() {
    editor.send();
    setExpanded(false);
    back();
  }

  const [style, text] = MATCHES[match] ?? [];
  return (
    <div class="vk-origin" aria-label="Origin">
      {back && <button onClick={leave}>← Profile</button>}
      <b>{state.name}</b>
      <span class="vk-quiet">{title}</span>
      <span class="vk-match" title={reason}>
        {match === "skeleton" && (
          <span class="vk-warned">
            No source: {edited ? "your GLSL runs" : "the recorded binary runs until you edit"}
          </span>
        )}
        {text && (
          <span class={edited ? "vk-quiet" : style}>
            {edited ? "Edited. As opened, the GLSL" : "The GLSL"} {text}
          </span>
        )}
      </span>
      {["different", "unverified"].includes(match) && <p>{reason}</p>}
      {note && <p>{note}</p>}
    </div>
  );
}
