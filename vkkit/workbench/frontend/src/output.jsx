import { useState } from "preact/hooks";
import { Chart } from "./chart.jsx";
import { useAnswer } from "./link.js";

const CLOSE_UP = [12, 24]; // rows and columns
const around = (centre, width, length) => {
  const start = Math.max(0, Math.min(centre - width / 2, length - width));
  return [start, start + width];
};

export function Output({ bench, options }) {
  const { link, state } = bench;
  const [chosen, setChosen] = useState({});
  options.current = chosen;
  const shown = useAnswer(link, "show", { tab: "output", ...chosen }, state.result?.serial);
  if (!shown?.charts) return <p class="vk-note">{shown?.note}</p>;
  const { name, plane, extent, window, focus, neighbours } = shown;
  const choose = (more) => setChosen({ name, plane, window: chosen.window, ...more });
  const isLine = shown.charts[0].kind === "points";
  const only = (index) => [index, index + 1];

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
        <span class="vk-fill vk-quiet" title={`Tolerance: ${shown.tolerance}`}>
          {shown.figures.join(" · ")}
        </span>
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
            onPick={({ x, rows, columns }) =>
              choose({ focus: isLine ? [window[0], only(x)] : [rows, columns] })
            }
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
                onClick={() => choose({ focus: [only(focus[0]), only(element.column)] })}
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
