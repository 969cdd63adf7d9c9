import { useEffect, useState } from "preact/hooks";
import { useAnswer } from "./link.js";

const PAGE = 100;
const UNSAVED = 0; // in place of a revision's number: what was last typed in another workbench

/** `place.start` may name a journal and a revision to begin with. */
export function History({ bench }) {
  const { link, state, place, setForms } = bench;
  const [chosen, setChosen] = useState(place.start ?? {});
  const [newest, setNewest] = useState(PAGE);
  const [changes, setChanges] = useState(0); // of the folder of journals
  const journal = chosen.journal || null;
  useEffect(() => setChosen(place.start ?? {}), [place.start]);
  useEffect(() => setForms((forms) => ({ ...forms, history: { journal } })), [journal]);

  const others = useAnswer(link, "journals", {}, [changes, place.start])?.entries ?? [];
  const version = [state.serial, state.result, state.files, state.notice, changes];
  const answer = useAnswer(link, "show", { tab: "history", newest, journal }, version);
  const rows = (answer?.journal === journal && answer.rows) || [];
  const row = rows.find((found) => found.revision === chosen.revision) ?? rows[0];
  const baseline = journal ? null : state.pinned;

  function onDeleted() {
    setChosen(journal ? {} : chosen);
    setChanges(changes + 1);
  }

  return (
    <div class="vk-history">
      <div class="vk-column vk-journal">
        <div class="vk-row">
          <select
            aria-label="History of"
            value={journal ?? ""}
            onFocus={() => setChanges(changes + 1)}
            onChange={(e) => setChosen({ journal: e.target.value })}
          >
            <option value="">This workbench</option>
            <Journals title="With unsaved text" entries={others.filter((entry) => entry.unsaved)} />
            <Journals title="Others" entries={others.filter((entry) => !entry.unsaved)} />
          </select>
        </div>
        <div class="vk-revisions" role="listbox" aria-label="Revisions">
          {rows.map((found) => (
            <button
              role="option"
              aria-selected={found === row}
              onClick={() => setChosen({ journal, revision: found.revision })}
            >
              <span>{found.revision || ""}</span>
              <b data-kind={found.verdict}>{found.verdict}</b>
              <span>{found.time}</span>
              <span class="vk-quiet">{found.revision === baseline ? "baseline" : found.when}</span>
            </button>
          ))}
          {rows.length >= newest && <button onClick={() => setNewest(newest * 2)}>Older…</button>}
        </div>
      </div>
      {row ? (
        <Revision key={journal} {...{ bench, journal, row, onDeleted }} limit={answer.limit} />
      ) : (
        <p class="vk-note">{answer?.note ?? (answer?.journal === journal && "Nothing has run yet.")}</p>
      )}
    </div>
  );
}

function Journals({ title, entries }) {
  if (!entries.length) return null;
  return (
    <optgroup label={title}>
      {entries.map(({ name, label, notebook }) => (
        <option key={name} value={name} title={notebook}>
          {label}
        </option>
      ))}
    </optgroup>
  );
}

function Revision({ bench, journal, row, limit, onDeleted }) {
  const { state, command } = bench;
  const { revision } = row;
  const [wanted, setWanted] = useState(journal ? "nothing" : "previous");
  const [doomed, setDoomed] = useState(null); // the revision that was selected when deleting was asked for
  const against = revision === UNSAVED && wanted === "previous" ? "nothing" : wanted;
  const title = revision || "the draft";
  const pinned = revision === state.pinned;

  async function remove() {
    setDoomed(null);
    const done = await (journal ? command("delete", { journal }) : command("prune", { before: revision }));
    if (done !== undefined) onDeleted();
  }

  return (
    <div class="vk-column">
      <div class="vk-row">
        <select aria-label="Difference" value={against} onChange={(e) => setWanted(e.target.value)}>
          {revision !== UNSAVED && <option value="previous">What {title} changed</option>}
          <option value="editor">From {title} to the editor</option>
          <option value="nothing">All of {title}</option>
        </select>
        <span class="vk-fill vk-quiet" title={row.device}>
          {[row.error && `max error ${row.error}`, row.settings].filter(Boolean).join(", ")}
        </span>
        {journal ? (
          <button onClick={() => command("open", { journal, revision })}>Open here</button>
        ) : (
          <>
            <button onClick={() => command("restore", { number: revision })}>Restore</button>
            <button onClick={() => command("pin", { revision: pinned ? null : revision })}>
              {pinned ? "Unpin" : "Pin as baseline"}
            </button>
          </>
        )}
        <button
          title={`A workbench keeps its newest ${limit.toLocaleString("en")} revisions`}
          onClick={() => setDoomed(revision)}
        >
          {journal ? "Delete…" : "Prune…"}
        </button>
      </div>
      {doomed === revision && (
        <div class="vk-banner" role="dialog" aria-label="Delete">
          <span>
            {journal
              ? "Delete that workbench's whole history, with any unsaved draft?"
              : `Delete every revision before ${revision}${state.pinned ? ", except the baseline" : ""}?`}{" "}
            This cannot be undone.
          </span>
          <button onClick={remove}>Delete</button>
          <button onClick={() => setDoomed(null)}>Cancel</button>
        </div>
      )}
      {row.findings[0] && <p class="vk-note">{row.findings[0]}</p>}
      <Difference bench={bench} method="difference" args={{ revision, against, journal }} />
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
