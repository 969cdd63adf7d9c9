// Tabs whose work begins with a button.
import { useAnswer } from "./link.js";
import { Sources, writtenBy } from "./trace.jsx";

/** A form's values outlive its tab. */
export function field(bench, key, fallback) {
  const { forms, setForms } = bench;
  const onInput = (event) => setForms((all) => ({ ...all, [key]: event.target.value }));
  return { value: forms[key] ?? fallback, onInput };
}

/** `options` say what is measured, and a result is current only for them. A `budget` only says how long. */
function Study({ bench, tab, action, options, budget, hint, disabled, timed, children }) {
  const { link, state, command, isCurrent } = bench;
  const study = state[`study:${tab}`];
  const unasked = { compare: state.result?.change, hunt: state.result?.second_look }[tab];
  const version = [study?.ticket, unasked && state.result.serial];
  const shown = useAnswer(link, "show", { tab }, version);
  const { error, stopped } = isCurrent(study) ? study : {};
  const doubt = timed && shown?.html && shown.serial === state.result?.serial && state.result.doubt;
  const otherOptions = isCurrent(shown) && !isCurrent(shown, options);
  return (
    <div class="vk-study">
      <div class="vk-row">
        <button
          class="vk-primary"
          disabled={disabled}
          onClick={() => command("study", { study: tab, ...options, budget })}
        >
          {action}
        </button>
        {children}
      </div>
      {error && <p class="vk-note vk-bad">{error}</p>}
      {stopped && (
        <p class="vk-note vk-warned">
          {stopped}.{shown?.html && " Below is an earlier result."}
        </p>
      )}
      {otherOptions && <p class="vk-note">This was made with other choices. {action} uses those above.</p>}
      {doubt && <p class="vk-note vk-warned">{doubt}</p>}
      {shown?.html ? (
        <div class="vk-findings" data-old={!isCurrent(shown, options)}>
          {/* vkkit's results escape whatever users wrote. */}
          <div class="vk-result" dangerouslySetInnerHTML={{ __html: shown.html }} />
          {shown.test && (
            <div class="vk-result">
              <span class="vk-quiet">A test to paste beside the kernel and its family</span>
              <pre>{shown.test}</pre>
            </div>
          )}
          {shown.image && <img alt={`The plot of ${tab}`} src={`data:image/png;base64,${shown.image}`} />}
        </div>
      ) : (
        !error && <p class="vk-note">{shown?.note ?? hint}</p>
      )}
    </div>
  );
}

const Cache = (mode) => (
  <select aria-label="Cache" {...mode}>
    <option value="warm">warm cache</option>
    <option value="cold">cold cache</option>
  </select>
);

const Budget = (budget) => (
  <label>
    for up to <input type="number" min={1} aria-label="Budget" {...budget} /> s
  </label>
);

export function Compare({ bench, tab }) {
  const mode = field(bench, "compare mode", "warm");
  const cases = field(bench, "compare cases", "this");
  const { baseline } = bench.state;
  const options = { mode: mode.value, everywhere: cases.value === "all" };
  const hint = baseline
    ? `Each edit that passes is timed in turns with ${baseline}.`
    : "Pin a revision. Each later edit that passes is then timed in turns with it.";
  return (
    <Study action="Compare" timed disabled={!baseline} {...{ bench, tab, options, hint }}>
      <select aria-label="Cases" {...cases}>
        <option value="this">on this case</option>
        <option value="all">on all sizes</option>
      </select>
      <Cache {...mode} />
    </Study>
  );
}

export function Tune({ bench, tab }) {
  const { state, command } = bench;
  const budget = field(bench, "tune budget", 30);
  const knobs = state.controls.filter(({ key }) => /^(constant|define):/.test(key));
  const fields = knobs.map(({ key, label }) => {
    const name = key.slice(key.indexOf(":") + 1);
    return [label, field(bench, `tune:${name}`, state.space[name] ?? state.space[label] ?? "")];
  });
  const options = { space: Object.fromEntries(fields.map(([label, { value }]) => [label, value])) };
  const best = bench.isCurrent(state["study:tune"], options) && state["study:tune"].best;
  const hint = knobs.length
    ? "List the values to try. Each combination is checked and timed on this case, and the winner must pass the other cases too."
    : "The shader has no specialization constant or define to tune.";
  return (
    <Study
      action="Tune"
      budget={Number(budget.value)}
      disabled={!knobs.length}
      {...{ bench, tab, options, hint }}
    >
      {fields.map(([name, values]) => (
        <label>
          <code>{name}</code>{" "}
          <input type="text" aria-label={`Values of ${name}`} placeholder="as it is" {...values} />
        </label>
      ))}
      <Budget {...budget} />
      {best && <button onClick={() => command("set", { values: best })}>Use the best</button>}
    </Study>
  );
}

export function Roofline({ bench, tab }) {
  const mode = field(bench, "roofline mode", "cold");
  const hint = "Measures this device's bandwidth and arithmetic, and places the shader under them.";
  return (
    <Study action="Measure" timed options={{ mode: mode.value }} {...{ bench, tab, hint }}>
      <Cache {...mode} />
    </Study>
  );
}

export const huntOptions = (bench) => ({ budget: Number(field(bench, "hunt budget", 10).value) });

export function Hunt({ bench, tab }) {
  const hint =
    "Tries awkward sizes and values on the driver, and on the simulator at several subgroup sizes.";
  return (
    <Study action="Hunt" {...huntOptions(bench)} {...{ bench, tab, hint }}>
      <Budget {...field(bench, "hunt budget", 10)} />
    </Study>
  );
}

export function Debug({ bench }) {
  const { state, editor, command, isCurrent } = bench;
  const [trace, lines] = [state["study:trace"], state["study:lines"]];
  const { error, stopped } =
    [trace, lines].find((study) => isCurrent(study) && (study.error || study.stopped)) ?? {};
  const label = (name) => state.files.find((file) => file.name === name)?.label;
  return (
    <div class="vk-column">
      <div class="vk-row">
        <button class="vk-primary" onClick={() => command("study", { study: "lines" })}>
          Count lines
        </button>
        <span class="vk-fill vk-quiet">
          The simulator writes each line's executions, divergence and bytes moved in the gutter.
        </span>
        <button disabled={!bench.annotated} onClick={bench.clearAnnotations}>
          Clear the editor's notes
        </button>
      </div>
      {error && <p class="vk-note vk-bad">{error}</p>}
      {stopped && <p class="vk-note vk-warned">{stopped}.</p>}
      <Sources bench={bench} />
      {trace?.element ? (
        <div class="vk-steps" data-old={!isCurrent(trace)}>
          <p>{writtenBy(trace)}</p>
          {trace.assignments.map(([file, line, name, value]) => (
            <div onClick={() => line && isCurrent(trace) && editor.goTo(file, line, false)}>
              <i>{line && `${label(file)}:${line}`}</i>
              {name} = <span class="vk-number">{value}</span>
            </div>
          ))}
        </div>
      ) : (
        <p class="vk-note">Click a wrong element under Output to follow the invocation that wrote it.</p>
      )}
    </div>
  );
}
