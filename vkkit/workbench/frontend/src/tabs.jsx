import { Chart } from "./chart.jsx";
import { download, fromBase64, stem } from "./download.js";
import { Fleet } from "./fleet.jsx";
import { History } from "./history.jsx";
import { useAnswer } from "./link.js";
import { Listing } from "./listing.jsx";
import { Output } from "./output.jsx";
import { Program } from "./program.jsx";
import { Compare, Debug, Hunt, Roofline, Tune } from "./studies.jsx";

const PLOT = { png: "This plot as PNG", svg: "This plot as SVG", pdf: "This plot as PDF" };
const TABLE = { md: "This table as Markdown", csv: "This table as CSV", json: "This table as JSON" };
const RESULT = { ...PLOT, ...TABLE, json: "This result as JSON" };

const TABS = {
  output: { title: "Output", Panel: Output, formats: { ...PLOT, ...TABLE } },
  workgroups: { title: "Workgroups", Panel: Plain, formats: PLOT },
  time: { title: "Time", Panel: Plain, formats: PLOT },
  history: { title: "History", Panel: History, formats: TABLE },
  interface: { title: "Interface", Panel: Plain, formats: TABLE },
  spirv: { title: "SPIR-V", Panel: Listing },
  printed: { title: "Printed", Panel: Plain },
  compare: { title: "Compare", Panel: Compare, formats: RESULT },
  tune: { title: "Tune", Panel: Tune, formats: RESULT },
  roofline: { title: "Roofline", Panel: Roofline, formats: RESULT },
  driver: { title: "Driver", Panel: Plain, formats: TABLE },
  hunt: { title: "Hunt", Panel: Hunt, formats: RESULT },
  fleet: { title: "Fleet", Panel: Fleet, formats: RESULT },
  debug: { title: "Debug", Panel: Debug },
  program: { title: "Program", Panel: Program },
};

export function Tabs({ bench }) {
  const { state, command, open, place } = bench;
  const { tab } = place;
  const { Panel, formats = {} } = TABS[tab];
  const tabs = Object.entries(TABS).filter(([name]) => name !== "program" || state.program);

  async function save({ target }) {
    const suffix = target.value;
    target.value = "";
    const page = suffix === "html";
    const made = await (page ? command("page") : command("export", { tab, suffix, ...bench.forms[tab] }));
    if (made)
      download(`${stem(state.name)}-${page ? "history" : tab}.${suffix}`, page ? made : fromBase64(made));
  }

  return (
    <>
      <div class="vk-toolbar">
        <div class="vk-strip" role="tablist" aria-label="Results">
          {tabs.map(([name, { title }]) => (
            <button role="tab" aria-selected={name === tab} onClick={() => open(name)}>
              {title}
              {name === "printed" && state.result?.printed && <small>{state.result.printed}</small>}
            </button>
          ))}
        </div>
        <select class="vk-export" aria-label="Export" value="" onChange={save}>
          <option value="" hidden>
            Export
          </option>
          {Object.entries(formats).map(([suffix, label]) => (
            <option value={suffix}>{label}</option>
          ))}
          <option value="html">The history as HTML</option>
        </select>
      </div>
      <div class="vk-panel" role="tabpanel">
        <Panel key={tab} {...{ bench, tab }} />
      </div>
    </>
  );
}

/** Chooses between the device in use and the AMD cards that Mesa can compile for. */
function Cards({ bench, tab, cards }) {
  const onInput = ({ target }) => bench.setForms((all) => ({ ...all, [tab]: { card: target.value } }));
  return (
    <div class="vk-row">
      <select aria-label="Card" value={bench.forms[tab]?.card ?? ""} onInput={onInput}>
        <option value="">the device in use</option>
        {Object.entries(cards).map(([chip, example]) => (
          <option value={chip}>{`AMD ${example} (${chip}): compiled, not run`}</option>
        ))}
      </select>
    </div>
  );
}

/** Whatever Python sends: charts, tables, text and a note. */
function Plain({ bench, tab }) {
  const { result } = bench.state;
  const version = [
    result?.serial,
    result?.revision, // a first verdict has none
    ["time", "driver"].includes(tab) && [result?.time, result?.verdict, result?.change],
  ];
  const shown = useAnswer(bench.link, "show", { tab, ...bench.forms[tab] }, version);
  if (!shown) return null;
  const onPick = tab === "time" ? ({ x }) => bench.open("history", { revision: x }) : undefined;
  return (
    <div class="vk-column" data-old={"serial" in shown && !bench.isCurrent(shown)}>
      {shown.cards && <Cards {...{ bench, tab }} cards={shown.cards} />}
      {shown.charts && (
        <div class="vk-charts">
          {shown.charts.map((chart) => (
            <Chart {...{ chart, onPick }} />
          ))}
        </div>
      )}
      {shown.code && (
        <pre class="vk-machine-code" aria-label="Machine code">
          {shown.code}
        </pre>
      )}
      {shown.tables?.map(({ title, header, rows }) => (
        <table class="vk-facts">
          {title && <caption>{title}</caption>}
          {header.length > 0 && (
            <tr>
              {header.map((cell) => (
                <th>{cell}</th>
              ))}
            </tr>
          )}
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
      {shown.warning && <p class="vk-note vk-warned">{shown.warning}</p>}
      {shown.text && <pre>{shown.text}</pre>}
      {shown.note && <p class="vk-note">{shown.note}</p>}
    </div>
  );
}
