import { useState } from "preact/hooks";
import { useAnswer } from "./link.js";

const PAGE = 100;

export function History({ bench }) {
  const { link, state, command } = bench;
  const [newest, setNewest] = useState(PAGE);
  const [picked, setPicked] = useState(bench.place.start);
  const [against, setAgainst] = useState("previous");
  const version = [state.serial, state.result, state.files];
  const { rows, note } = useAnswer(link, "show", { tab: "history", newest }, version) ?? {};
  if (!rows?.length) return <p class="vk-note">{note ?? (rows && "Nothing has run yet.")}</p>;
  const revision = picked ?? rows[0].revision;
  const row = rows.find((found) => found.revision === revision);
  const pinned = revision === state.pinned;
  return (
    <div class="vk-history">
      <div class="vk-revisions" role="listbox" aria-label="Revisions">
        {rows.map((found) => (
          <button role="option" aria-selected={found === row} onClick={() => setPicked(found.revision)}>
            <span>{found.revision}</span>
            <b data-kind={found.verdict}>{found.verdict}</b>
            <span>{found.time}</span>
            <span class="vk-quiet">{found.revision === state.pinned ? "baseline" : found.when}</span>
          </button>
        ))}
        {rows.length === newest && <button onClick={() => setNewest(newest * 2)}>Older…</button>}
      </div>
      <div class="vk-column">
        <div class="vk-row">
          <select aria-label="Difference" value={against} onChange={(e) => setAgainst(e.target.value)}>
            <option value="previous">What {revision} changed</option>
            <option value="editor">From {revision} to the editor</option>
          </select>
          <span class="vk-fill vk-quiet" title={row?.device}>
            {[row?.error && `max error ${row.error}`, row?.settings].filter(Boolean).join(", ")}
          </span>
          <button onClick={() => command("restore", { number: revision })}>Restore</button>
          <button onClick={() => command("pin", { revision: pinned ? null : revision })}>
            {pinned ? "Unpin" : "Pin as baseline"}
          </button>
        </div>
        {row?.findings[0] && <p class="vk-note">{row.findings[0]}</p>}
        <Difference bench={bench} method="difference" args={{ revision, against }} />
      </div>
    </div>
  );
}

export function Difference({ bench: { link, state }, method, args }) {
  const lines = useAnswer(link, method, args, state.serial);
  if (!lines?.length) return <p class="vk-note">{lines?.note ?? (lines && "No difference.")}</p>;
  return (
    <pre class="vk-difference">
      {lines.map(([kind, text]) => (
        <div data-kind={kind}>{text}</div>
      ))}
    </pre>
  );
}
