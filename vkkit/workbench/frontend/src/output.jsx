import { useEffect, useRef } from "preact/hooks";
import { Chart } from "./chart.jsx";
import { useAnswer } from "./link.js";
import { Sources, follow, writtenBy } from "./trace.jsx";

const CLOSE_UP = [12, 24]; // rows and columns
const TEXELS_CLOSE_UP = [16, 16];
const around = (centre, width, length) => {
  const start = Math.max(0, Math.min(centre - width / 2, length - width));
  return [start, start + width];
};

/** A scratch buffer is there only once the steps have run again. The last answer stays until then. */
function useShown(bench, chosen) {
  const { link, state, isCurrent } = bench;
  const study = state["study:steps"];
  const version = [state.result?.serial, state.result?.revision, study?.ticket];
  const answer = useAnswer(link, "show", { tab: "output", ...chosen }, version);
  const wanted = Boolean(answer?.pending) && isCurrent(answer);
  useEffect(
    () => void (wanted && bench.command("study", { study: "steps" })),
    [wanted, answer?.serial, answer?.name],
  );
  const last = useRef();
  const failure = wanted && isCurrent(study) && (study.error ?? study.stopped);
  if (failure) return { ...answer, note: failure };
  if (!answer?.pending || answer.name !== last.current?.name) last.current = answer;
  return last.current;
}

function Tensors({ shown: { choices, name, step }, onChoose }) {
  if (choices.length < 2) return <b>{name}</b>;
  const same = (choice) => choice.name === name && (!step || !choice.step || choice.step === step);
  const exact = choices.findIndex((choice) => choice.name === name && choice.step === step);
  return (
    <select
      aria-label="Output"
      value={exact < 0 ? choices.findIndex(same) : exact}
      onChange={(e) => onChoose(choices[e.target.value])}
    >
      {choices.map((choice, i) => (
        <option value={i}>{choice.step ? `${choice.name}, after ${choice.step}` : choice.name}</option>
      ))}
    </select>
  );
}

function Channels({ shown: { channels, channel }, onChoose }) {
  const names = [..."rgba".slice(0, channels)];
  return (
    <select
      aria-label="Channel"
      title="With all channels, the pictures leave out alpha, but the error does not"
      value={channel ?? -1}
      onChange={(e) => onChoose(e.target.value < 0 ? null : Number(e.target.value))}
    >
      <option value={-1}>{names.join("")}</option>
      {names.map((name, i) => (
        <option value={i}>{name}</option>
      ))}
    </select>
  );
}

export function Output({ bench }) {
  const { state } = bench;
  const shown = useShown(bench, bench.forms.output ?? {});
  const setChosen = (choice) =>
    bench.setForms((all) => ({ ...all, output: { ...choice, chosen_for: state.result.serial } }));
  if (!shown?.charts)
    return (
      <div class="vk-row">
        {shown?.choices && <Tensors shown={shown} onChoose={setChosen} />}
        <p class="vk-note">{shown?.note}</p>
      </div>
    );
  const { name, step, picture, plane, channel, extent, window, focus, neighbours } = shown;
  const tensor = { name, step, picture };
  const zoomed = window.some(([start, stop], axis) => stop - start < extent[axis]);
  const choose = (more) => setChosen({ ...tensor, plane, channel, window: zoomed ? window : null, ...more });
  const isLine = shown.charts[0].kind === "points";
  const only = (index) => [index, index + 1];
  const ask = (choice) => bench.command("show", { tab: "output", chosen_for: shown.serial, ...choice });

  const trace = state["study:trace"];
  const traced = bench.isCurrent(trace) && (trace.error ?? (trace.element && writtenBy(trace)));

  /** A texel, or a wrong element, is followed back to the invocation that wrote it. */
  async function pick(focus) {
    choose({ focus });
    const picked = await ask({ ...tensor, plane, channel, window, focus });
    if ((picked?.wrong || picked?.picture) && bench.isCurrent(picked))
      follow(bench, { output: name, step, at: picked.at });
  }

  async function zoomToWorst() {
    const worst = await ask(shown.hidden ? {} : tensor);
    if (!worst?.focus) return;
    const close = worst.focus.map((centre, axis) =>
      around(centre, (worst.picture ? TEXELS_CLOSE_UP : CLOSE_UP)[axis], worst.extent[axis]),
    );
    setChosen({
      name: worst.name,
      step: worst.step,
      picture: worst.picture,
      plane: worst.plane,
      window: close,
    });
  }

  return (
    <div class="vk-column vk-output" data-old={!bench.isCurrent(shown)} data-picture={picture}>
      <div class="vk-row">
        <Tensors shown={shown} onChoose={setChosen} />
        <code>{shown.type}</code>
        {shown.channels > 1 && (
          <Channels shown={shown} onChoose={(channel) => choose({ channel, focus: focus.map(only) })} />
        )}
        {shown.leading.length > 0 && "slice"}
        {shown.leading.map((length, axis) => (
          <input
            type="number"
            aria-label={`Slice on axis ${axis}`}
            min={0}
            max={length - 1}
            value={plane[axis]}
            onInput={(e) =>
              choose({ plane: plane.with(axis, Math.max(0, Math.floor(e.target.valueAsNumber) || 0)) })
            }
          />
        ))}
        {shown.hidden && <span class="vk-warned">The wrong elements are elsewhere.</span>}
        {traced ? (
          <span class="vk-fill vk-traced" title={traced}>
            {traced}
          </span>
        ) : (
          <span class="vk-fill vk-quiet" title={`Tolerance: ${shown.tolerance}`}>
            {shown.figures.join(" · ")}
          </span>
        )}
        <button
          title="Follow the invocation that wrote the marked element"
          onClick={() => follow(bench, { output: name, step, at: shown.at })}
        >
          Trace
        </button>
        {picture !== null && (
          <button onClick={() => setChosen({ name, step, picture: !picture, at: shown.at })}>
            {picture ? "As matrix" : "As picture"}
          </button>
        )}
        <button onClick={zoomToWorst}>Zoom to worst</button>
        <button
          disabled={!zoomed}
          onClick={() => setChosen(picture ? { ...tensor, plane, channel } : tensor)}
        >
          Show all
        </button>
      </div>
      <Sources bench={bench} />
      <div
        class="vk-charts"
        title={`Click to ${picture ? "trace a texel" : "look at an element"}, drag to zoom`}
      >
        {shown.charts.map((chart) => (
          <Chart
            chart={chart}
            focus={focus}
            onPick={({ x, rows, columns }) => pick(isLine ? [window[0], only(x)] : [rows, columns])}
            onZoom={({ rows, columns }) => choose({ window: [isLine ? window[0] : rows, columns] })}
          />
        ))}
      </div>
      <table class="vk-neighbours">
        {shown.fields.map(([field, title]) => (
          <tr>
            <th>{title}</th>
            {neighbours.map((element) => (
              <td
                aria-selected={element.marked}
                class={element.bad && field !== "reference" ? "vk-bad" : ""}
                onClick={() => pick(element.place.map(only))}
              >
                {element[field]}
              </td>
            ))}
          </tr>
        ))}
      </table>
    </div>
  );
}
