import { useRef, useState } from "preact/hooks";
import { Chart } from "./chart.jsx";
import { download, fromBase64, stem } from "./download.js";
import { History } from "./history.jsx";
import { useAnswer } from "./link.js";
import { Listing } from "./listing.jsx";
import { Output } from "./output.jsx";

const TABS = {
  output: { title: "Output", Panel: Output, plot: true },
  workgroups: { title: "Workgroups", Panel: Plain, plot: true },
  time: { title: "Time", Panel: Plain, plot: true },
  history: { title: "History", Panel: History },
  interface: { title: "Interface", Panel: Plain },
  spirv: { title: "SPIR-V", Panel: Listing },
  printed: { title: "Printed", Panel: Plain },
};

export function Tabs({ bench }) {
  const [{ tab, start }, setPlace] = useState({ tab: "output" });
  const options = useRef({}); // of the plot in sight
  const { Panel, plot } = TABS[tab];
  const { state, command } = bench;

  function open(next, start) {
    options.current = {};
    setPlace({ tab: next, start });
  }

  async function save({ target }) {
    const suffix = target.value;
    target.value = "";
    const page = suffix === "html";
    const made = await (page ? command("page") : command("picture", { tab, suffix, ...options.current }));
    if (made)
      download(`${stem(state.name)}-${page ? "history" : tab}.${suffix}`, page ? made : fromBase64(made));
  }

  return (
    <>
      <div class="vk-toolbar">
        <div class="vk-strip" role="tablist" aria-label="Results">
          {Object.entries(TABS).map(([name, { title }]) => (
            <button role="tab" aria-selected={name === tab} onClick={() => open(name)}>
              {title}
              {name === "printed" && state.result?.printed > 0 && <small>{state.result.printed}</small>}
            </button>
          ))}
        </div>
        <select class="vk-export" aria-label="Export" value="" onChange={save}>
          <option value="" hidden>
            Export
          </option>
          {["png", "svg", "pdf"].map((suffix) => (
            <option value={suffix} disabled={!plot}>
              This plot as {suffix.toUpperCase()}
            </option>
          ))}
          <option value="html">The history as HTML</option>
        </select>
      </div>
      <div class="vk-panel" role="tabpanel">
        <Panel key={tab} {...{ bench, tab, start, open, options }} />
      </div>
    </>
  );
}

/** Whatever Python sends: charts, tables, text and a note. */
function Plain({ bench, tab, open }) {
  const { result } = bench.state;
  const version = [result?.serial, tab === "time" && [result?.time, result?.verdict]];
  const shown = useAnswer(bench.link, "show", { tab }, version);
  if (!shown) return null;
  const onPick = tab === "time" ? ({ x }) => open("history", x) : undefined;
  return (
    <div class="vk-column" data-old={"serial" in shown && !bench.isCurrent(shown)}>
      {shown.charts && (
        <div class="vk-charts">
          {shown.charts.map((chart) => (
            <Chart {...{ chart, onPick }} />
          ))}
        </div>
      )}
      {shown.tables?.map(({ title, rows }) => (
        <table class="vk-facts">
          {title && <caption>{title}</caption>}
          {rows.map(([label, ...cells]) => (
            <tr>
              <th>{label}</th>
              {cells.map((cell) => (
                <td>{cell}</td>
              ))}
            </tr>
          ))}
        </table>
      ))}
      {shown.text && <pre>{shown.text}</pre>}
      {shown.note && <p class="vk-note">{shown.note}</p>}
    </div>
  );
}
