import { useState } from "preact/hooks";
import { Difference } from "./history.jsx";
import { SaveAs } from "./saving.jsx";

export function Banners({ bench, error, onDismiss }) {
  const { state, command } = bench;
  return (
    <div>
      {state.files
        ?.filter((file) => file.conflict)
        .map((file) => (
          <Conflict key={file.name} bench={bench} file={file} />
        ))}
      {bench.asking && <SaveAs bench={bench} />}
      {state.notice && (
        <div class="vk-banner vk-notice" role="status">
          <span>{state.notice.text}</span>
          {state.notice.revert && <button onClick={() => command("revert")}>Discard them</button>}
          <button onClick={() => command("dismiss")}>OK</button>
        </div>
      )}
      {error && (
        <div class="vk-banner" role="alert">
          <span>{error}</span>
          <button onClick={onDismiss}>OK</button>
        </div>
      )}
    </div>
  );
}

function Conflict({ bench, file: { name, label } }) {
  const [shown, setShown] = useState(false);
  const resolve = (keep_edits) => bench.command("resolve", { name, keep_edits });
  return (
    <div class="vk-conflict">
      <div class="vk-banner" role="alert">
        <span>
          <b>{label}</b> has changed on disk, and you have unsaved edits. The other side will stay in the
          history.
        </span>
        <button aria-pressed={shown} onClick={() => setShown(!shown)}>
          Difference
        </button>
        <button onClick={() => resolve(true)}>Keep my edits</button>
        <button onClick={() => resolve(false)}>Load the file</button>
      </div>
      {shown && <Difference bench={bench} method="conflict" args={{ file: name }} />}
    </div>
  );
}
