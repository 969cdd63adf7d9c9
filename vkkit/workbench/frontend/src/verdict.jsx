import { useEffect, useState } from "preact/hooks";

const PATIENCE_MS = 2000;
const OVERTAKEN_MS = 500; // most runs have a verdict by then, and the line should not flicker
const PROBLEMS = { compile: "does not compile", error: "cannot run", stopped: "" };

/** Whether `condition` has held for so many milliseconds since `restart` last changed. */
function useLasting(condition, milliseconds, restart) {
  const [lasting, setLasting] = useState(false);
  useEffect(() => {
    setLasting(false);
    const timer = condition && setTimeout(() => setLasting(true), milliseconds);
    return () => clearTimeout(timer);
  }, [condition, restart]);
  return condition && lasting;
}

/** Whether a newer draft has been running for a while. The last verdict and its marks then give way. */
export function useOvertaken({ problem, result, serial, activity, ended }) {
  const last = (problem ?? result)?.serial;
  return useLasting(Boolean(activity) && !ended && last !== serial, OVERTAKEN_MS, last);
}

export function Verdict({ bench }) {
  const { state, isCurrent, command, waiting, holding, overtaken } = bench;
  const { result, ended } = state;
  const activity = !ended && state.activity;
  const problem = !overtaken && state.problem;
  const unheard = useLasting(waiting, PATIENCE_MS, state.serial);
  const current = isCurrent(state.problem ?? result);
  const last = problem ? (problem.kind === "stopped" ? "stopped" : "error") : (result?.verdict ?? "none");
  const verdict = overtaken ? "running" : last;
  const idle = current || waiting ? "" : holding ? "Enter runs the new value" : "Ctrl+Enter runs the edit";
  const silence = ended
    ? "the notebook's kernel has ended"
    : unheard && "no answer from the notebook's kernel";
  const status = silence || activity || idle;
  const provisional = ["pass", "fail"].includes(verdict) && result.provisional;
  const due = result?.unoptimised
    ? "A first verdict, from an unoptimised compile. The device's own follows."
    : "It passes on this case. Others are still to be checked.";
  return (
    <div class="vk-outcome">
      <div
        class="vk-verdict"
        role="status"
        data-verdict={current ? verdict : "old"}
        data-busy={Boolean(activity)}
      >
        <b
          class="vk-badge"
          title={provisional ? due : undefined}
          data-kind={verdict}
          data-provisional={provisional}
          data-old={!current && !overtaken}
        >
          {verdict === "none" ? "…" : verdict}
        </b>
        {problem && <span data-old={!current}>{PROBLEMS[problem.kind]}</span>}
        {result && <Figures bench={bench} old={overtaken || (problem && problem.serial !== result.serial)} />}
        <span class="vk-status" data-urgent={Boolean(status)} title={status || result?.driver}>
          {status ? <span class={silence ? "vk-bad" : ""}>{status}</span> : result?.device}
        </span>
        <Pin state={state} command={command} enabled={isCurrent(result) && !result.unoptimised} />
      </div>
      {result?.warnings.length > 0 && (
        <div class="vk-cautions" aria-label="Warnings" data-old={!isCurrent(result)}>
          {result.warnings.map((text) => (
            <div>
              <b class="vk-warned">warning</b> {text}
            </div>
          ))}
        </div>
      )}
      {state.unpinned && (
        <div class="vk-banner vk-notice">
          <span>
            Revision {state.unpinned} was pinned. The baseline that this cell gives has taken its place.
          </span>
          <button onClick={() => command("pin", { revision: state.unpinned })}>Pin it again</button>
          <button onClick={() => command("pin", { revision: null })}>OK</button>
        </div>
      )}
    </div>
  );
}

function Figures({ bench: { state, isCurrent, command, open }, old }) {
  const { result } = state;
  const { elsewhere, other_device: device } = result;
  const current = isCurrent(result);
  const warnings = result.warnings.length + result.marks.filter(({ kind }) => kind === "warning").length;
  const show = (values) => () => command("set", { values });
  return (
    <span class="vk-figures" data-old={!current}>
      {old && (
        <span>
          old result{result.revision > 0 && `, of revision ${result.revision}`}: {result.verdict}
        </span>
      )}
      {result.unoptimised && <span class="vk-warned">{result.unoptimised}</span>}
      {warnings > 0 && <b class="vk-warned">{warnings > 1 ? `${warnings} warnings` : "1 warning"}</b>}
      {result.binary && <span class="vk-warned">the recorded binary</span>}
      <span>{result.error}</span>
      {current && elsewhere && <button onClick={show(elsewhere)}>Show</button>}
      {current && device && (
        <button onClick={show({ ...elsewhere, device: device.choice })}>Show on {device.name}</button>
      )}
      {result.time && <b title="Median, and half the interquartile range">{result.time}</b>}
      {result.rate && <span>{result.rate}</span>}
      {result.resources && <span>{result.resources}</span>}
      {result.change && <b data-change={result.change.verdict}>{result.change.text}</b>}
      {result.coverage && <span class="vk-quiet">{result.coverage}</span>}
      {current && state.looking === result.serial && <span class="vk-quiet">taking a second look…</span>}
      {result.second_look && (
        <button title="A short hunt, once typing paused" onClick={() => open("hunt")}>
          {result.second_look}
        </button>
      )}
    </span>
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
