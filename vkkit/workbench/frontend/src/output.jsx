import { Chart } from "./chart.jsx";
import { useAnswer } from "./link.js";
import { writtenBy } from "./studies.jsx";

const CLOSE_UP = [12, 24]; // rows and columns
const around = (centre, width, length) => {
  const start = Math.max(0, Math.min(centre - width / 2, length - width));
  return [start, start + width];
};

export function Output({ bench }) {
  const { link, state } = bench;
  const chosen = bench.forms.output ?? {};
  const setChosen = (output) => bench.setForms((all) => ({ ...all, output }));
  const shown = useAnswer(link, "show", { tab: "output", ...chosen }, state.result?.serial);
  if (!shown?.charts) return <p class="vk-note">{shown?.note}</p>;
  const { name, plane, extent, window, focus, neighbours } = shown;
  const choose = (more) => setChosen({ name, plane, window: chosen.window, ...more });
  const isLine = shown.charts[0].kind === "points";
  const only = (index) => [index, index + 1];

  const follow = ({ name, at }) => bench.command("study", { study: "trace", output: name, at });
  const trace = state["study:trace"];
  const traced = bench.isCurrent(trace) && (trace.error ?? (trace.element && writtenBy(trace)));

  /** A wrong element is followed back to the invocation that wrote it. */
  async function pick(focus) {
    choose({ focus });
    const picked = await bench.command("show", { tab: "output", name, plane, window, focus });
    if (picked?.wrong && bench.isCurrent(picked)) follow(picked);
  }

  async function zoomToWorst() {
    const worst = await bench.command("show", { tab: "output", name });
    if (!worst?.focus) return;
    const close = worst.focus.map((centre, axis) => around(centre, CLOSE_UP[axis], extent[axis]));
    choose({ plane: worst.plane, window: close });
  }

  return (
    <div class="vk-column vk-output" data-old={!bench.isCurrent(shown)}>
      <div class="vk-row">
        {shown.names.length > 1 ? (
          <select aria-label="Output" value={name} onChange={(e) => setChosen({ name: e.target.value })}>
            {shown.names.map((other) => (
              <option>{other}</option>
            ))}
          </select>
        ) : (
          <b>{name}</b>
        )}
        <code>{shown.type}</code>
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
        {traced ? (
          <span class="vk-fill vk-traced" title={traced}>
            {traced}
          </span>
        ) : (
          <span class="vk-fill vk-quiet" title={`Tolerance: ${shown.tolerance}`}>
            {shown.figures.join(" · ")}
          </span>
        )}
        <button title="Follow the invocation that wrote the marked element" onClick={() => follow(shown)}>
          Trace
        </button>
        <button onClick={zoomToWorst}>Zoom to worst</button>
        <button disabled={!chosen.window} onClick={() => setChosen({ name })}>
          Show all
        </button>
      </div>
      <div class="vk-charts" title="Click to look at an element, drag to zoom">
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
        {["index", "output", "reference", "error"].map((field) => (
          <tr>
            <th>{field}</th>
            {neighbours.map((element) => (
              <td
                aria-selected={element.column === focus[1]}
                class={element.bad && field !== "reference" ? "vk-bad" : ""}
                onClick={() => pick([only(focus[0]), only(element.column)])}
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
