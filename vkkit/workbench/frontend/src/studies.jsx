// Tabs whose work begins with a button.
import { useAnswer } from "./link.js";

/** A form's values outlive its tab. */
function field(bench, key, fallback) {
  const { forms, setForms } = bench;
  const onInput = (event) => setForms((all) => ({ ...all, [key]: event.target.value }));
  return { value: forms[key] ?? fallback, onInput };
}

function Study({ bench, tab, action, options, hint, disabled, children }) {
  const { link, state, command } = bench;
  const study = state[`study:${tab}`];
  const version = [study?.ticket, tab === "compare" && state.result?.change && state.result.serial];
  const shown = useAnswer(link, "show", { tab }, version);
  const error = bench.isCurrent(study) && study.error;
  return (
    <div class="vk-study">
      <div class="vk-row">
        <button
          class="vk-primary"
          disabled={disabled}
          onClick={() => command("study", { study: tab, ...options })}
        >
          {action}
        </button>
        {children}
      </div>
      {error && <p class="vk-note vk-bad">{error}</p>}
      {shown?.html ? (
        <div class="vk-findings" data-old={!bench.isCurrent(shown)}>
          {/* vkkit's results escape whatever users wrote. */}
          <div class="vk-result" dangerouslySetInnerHTML={{ __html: shown.html }} />
          {study?.test && (
            <div class="vk-result">
              <span class="vk-quiet">A test to paste beside the kernel and its family</span>
              <pre>{study.test}</pre>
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
    <Study action="Compare" disabled={!baseline} {...{ bench, tab, options, hint }}>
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
    return [name, field(bench, `tune:${name}`, state.space[name] ?? state.space[label] ?? ""), label];
  });
  const space = Object.fromEntries(fields.map(([name, { value }]) => [name, value]));
  const best = bench.isCurrent(state["study:tune"]) && state["study:tune"].best;
  const hint = knobs.length
    ? "List the values to try. Every combination is checked and timed on this case."
    : "The shader has no specialization constant or define to tune.";
  const options = { space, budget: Number(budget.value) };
  return (
    <Study action="Tune" disabled={!knobs.length} {...{ bench, tab, options, hint }}>
      {fields.map(([, values, name]) => (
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
    <Study action="Measure" options={{ mode: mode.value }} {...{ bench, tab, hint }}>
      <Cache {...mode} />
    </Study>
  );
}

export const huntOptions = (bench) => ({ budget: Number(field(bench, "hunt budget", 10).value) });

export function Hunt({ bench, tab }) {
  const hint =
    "Tries awkward sizes and values on the driver, and on the simulator at several subgroup sizes.";
  return (
    <Study action="Hunt" options={huntOptions(bench)} {...{ bench, tab, hint }}>
      <Budget {...field(bench, "hunt budget", 10)} />
    </Study>
  );
}

export function Debug({ bench }) {
  const { state, editor, command, isCurrent } = bench;
  const [trace, lines] = [state["study:trace"], state["study:lines"]];
  const error = [trace, lines].find((study) => isCurrent(study) && study.error)?.error;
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
      {trace?.element ? (
        <div class="vk-steps" data-old={!isCurrent(trace)}>
          <p>{writtenBy(trace)}</p>
          {trace.steps.map(([file, line, name, value]) => (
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

export const writtenBy = ({ element, invocation }) =>
  invocation ? `${element} was written by ${invocation}` : `No invocation wrote ${element}`;
