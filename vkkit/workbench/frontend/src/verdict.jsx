import { useEffect, useState } from "preact/hooks";

const PATIENCE_MS = 2000;
const PROBLEMS = { compile: "does not compile", error: "cannot run", stopped: "" };

/** Whether `condition` has held for a while. */
function useLasting(condition, restart) {
  const [lasting, setLasting] = useState(false);
  useEffect(() => {
    setLasting(false);
    const timer = condition && setTimeout(() => setLasting(true), PATIENCE_MS);
    return () => clearTimeout(timer);
  }, [condition, restart]);
  return lasting;
}

export function Verdict({ bench: { state, isCurrent, command, waiting } }) {
  const { result, problem, activity } = state;
  const unheard = useLasting(waiting, state.serial);
  const current = isCurrent(problem ?? result);
  const verdict = problem ? (problem.kind === "stopped" ? "stopped" : "error") : (result?.verdict ?? "none");
  const idle = current || waiting ? "" : "Ctrl+Enter runs the edit";
  const status = unheard ? "no answer from the notebook's kernel" : (activity ?? idle);
  return (
    <div
      class="vk-verdict"
      role="status"
      data-verdict={current ? verdict : "old"}
      data-busy={Boolean(activity)}
    >
      <b class="vk-badge" data-kind={verdict} data-old={!current}>
        {verdict === "none" ? "…" : verdict}
      </b>
      {problem && <span data-old={!current}>{PROBLEMS[problem.kind]}</span>}
      {result && (
        <span class="vk-figures" data-old={!isCurrent(result)}>
          {problem && problem.serial !== result.serial && (
            <span>
              old result, of revision {result.revision}: {result.verdict}
            </span>
          )}
          <span>{result.error}</span>
          {result.elsewhere && isCurrent(result) && (
            <button onClick={() => command("set", { values: result.elsewhere })}>Show</button>
          )}
          {result.time && <b title="Median, and half the interquartile range">{result.time}</b>}
          {result.rate && <span>{result.rate}</span>}
          {result.resources && <span>{result.resources}</span>}
          {result.change && <b data-change={result.change.verdict}>{result.change.text}</b>}
          {result.coverage && <span class="vk-quiet">{result.coverage}</span>}
        </span>
      )}
      <span class="vk-status" title={result?.driver}>
        {status ? <span class={unheard ? "vk-bad" : ""}>{status}</span> : result?.device}
      </span>
      <Pin state={state} command={command} enabled={isCurrent(result)} />
    </div>
  );
}

function Pin({ state: { result, pinned }, command, enabled }) {
  const here = enabled && pinned === result.revision;
  return (
    <button
      title="Measure later edits against this revision"
      disabled={!enabled}
      aria-pressed={here}
      onClick={() => command("pin", { revision: here ? null : result.revision })}
    >
      Pin
    </button>
  );
}

export function Problems({ bench: { state, editor }, marks }) {
  if (!marks.length) return null;
  const label = (name) => state.files.find((file) => file.name === name)?.label;
  return (
    <div class="vk-problems" aria-label="Problems">
      {marks.map(({ kind, message, file, line }) => {
        const text = (
          <>
            <b class={kind === "warning" ? "vk-warned" : "vk-bad"}>{kind}</b>
            {line && <u>{`${label(file)}:${line}`}</u>}
            <span>{message}</span>
          </>
        );
        return line ? <button onClick={() => editor.goTo(file, line)}>{text}</button> : <div>{text}</div>;
      })}
    </div>
  );
}
