import { useState } from "preact/hooks";
import { Difference } from "./history.jsx";
import { SaveAs } from "./saving.jsx";

export function Banners({ bench, error, onDismiss }) {
  const { state } = bench;
  if (state.ended)
    return (
      <div class="vk-banner" role="alert">
        <span>
          The notebook's kernel has ended, so this editor is locked. Run the cell again, and your edits will
          be back.
        </span>
      </div>
    );
  const isMissing = (file) => state.missing.some(({ name }) => name === file.name);
  return (
    <div>
      {state.missing?.map((file) => (
        <Missing key={file.name} bench={bench} file={file} />
      ))}
      {state.files
        ?.filter((file) => file.conflict && !isMissing(file))
        .map((file) => (
          <Conflict key={file.name} bench={bench} file={file} />
        ))}
      {bench.asking && <SaveAs bench={bench} />}
      {state.notice && <Notice bench={bench} notice={state.notice} />}
      {error && (
        <div class="vk-banner" role="alert">
          <span>{error}</span>
          <button onClick={onDismiss}>OK</button>
        </div>
      )}
    </div>
  );
}

function Notice({ bench: { command, open }, notice: { text, revert, history } }) {
  return (
    <div class="vk-banner vk-notice" role="status">
      <span>{text}</span>
      {revert && <button onClick={() => command("revert")}>Discard them</button>}
      {history && <button onClick={() => open("history", { ...history })}>Show in History</button>}
      <button onClick={() => command("dismiss")}>OK</button>
    </div>
  );
}

function Missing({ bench: { command, saveAs }, file: { name, unsaved, include } }) {
  const meanwhile = !include
    ? "The editor still has its text."
    : unsaved
      ? "Your edits still run in its place. If you close it, they stay in History."
      : "The shader no longer reads it from there.";
  return (
    <div class="vk-banner" role="alert">
      <span>
        <b title={name}>{name.split(/[\\/]/).slice(-2).join("/")}</b> has been deleted, moved or renamed.{" "}
        {meanwhile}
      </span>
      <button title={name} onClick={() => command("recreate", { name })}>
        Write it again
      </button>
      {include ? (
        <button onClick={() => command("close", { name })}>Close it</button>
      ) : (
        <button onClick={saveAs}>Save as…</button>
      )}
    </div>
  );
}

function Conflict({ bench, file: { name, label, onDisk } }) {
  const [shown, setShown] = useState(false);
  const resolve = (keep_edits) => bench.command("resolve", { name, keep_edits });
  return (
    <div class="vk-conflict">
      <div class="vk-banner" role="alert">
        <span>
          <b>{label}</b> has changed {onDisk ? "on disk" : "in the notebook"}, and you have unsaved edits. The
          other side will stay in the history.
        </span>
        <button aria-pressed={shown} onClick={() => setShown(!shown)}>
          Difference
        </button>
        <button onClick={() => resolve(true)}>Keep my edits</button>
        <button onClick={() => resolve(false)}>{onDisk ? "Load the file" : "Load the cell's text"}</button>
      </div>
      {shown && <Difference bench={bench} method="conflict" args={{ file: name }} />}
    </div>
  );
}
