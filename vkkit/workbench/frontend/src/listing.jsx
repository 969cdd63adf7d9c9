// SPIR-V beside the source. Only the rows in sight exist, since a module may have tens of thousands.
import { useEffect, useRef, useState } from "preact/hooks";
import { useAnswer } from "./link.js";

const ROW = 17; // pixels
const DRAWN = 80;

/** A recorded dispatch has a second module: the program's own. */
export function Listing({ bench }) {
  const { origin } = bench.state;
  const tab = bench.forms.module ?? (origin?.match === "skeleton" ? "recorded" : "spirv");
  if (!origin) return <Module {...{ bench, tab }} />;
  const onChange = ({ target }) => bench.setForms((all) => ({ ...all, module: target.value }));
  return (
    <div class="vk-listed">
      <div class="vk-row">
        <select aria-label="Module" value={tab} onChange={onChange}>
          <option value="recorded">the recorded module</option>
          <option value="spirv">the module that runs here</option>
        </select>
      </div>
      <Module key={tab} {...{ bench, tab }} />
    </div>
  );
}

function Module({ bench, tab }) {
  const { link, state, editor } = bench;
  const shown = useAnswer(link, "show", { tab }, tab === "spirv" && state.result?.serial);
  const [top, setTop] = useState(0);
  const box = useRef();
  const current = bench.isCurrent(shown);
  const linked = ([, file, line]) => current && file === editor.file && line === editor.line;

  useEffect(() => {
    if (!box.current || !current) return;
    const { scrollTop, clientHeight } = box.current;
    const inSight = shown.lines.slice(Math.ceil(scrollTop / ROW), (scrollTop + clientHeight) / ROW);
    const found = shown.lines.findIndex(linked);
    const first = found < 0 && !scrollTop ? shown.lines.findIndex(([, , line]) => line) : found;
    if (first >= 0 && !inSight.some(linked)) box.current.scrollTop = (first - 2) * ROW;
  }, [shown, current, editor.file, editor.line]);

  if (!shown?.lines) return <p class="vk-note">{shown?.note}</p>;
  const from = Math.max(0, Math.floor(top / ROW) - 10);
  return (
    <div
      class="vk-listing"
      ref={box}
      data-old={!current && tab === "spirv"}
      onScroll={(e) => setTop(e.target.scrollTop)}
    >
      <div style={{ height: `${shown.lines.length * ROW}px`, paddingTop: `${from * ROW}px` }}>
        {shown.lines.slice(from, from + DRAWN).map((row, offset) => {
          const [text, file, line] = row;
          const [, before, op, after] = text.match(/^(.*?)(\bOp\w+)(.*)$/s) ?? [text, text];
          return (
            <div
              key={from + offset}
              data-linked={linked(row)}
              data-line={line}
              onClick={() => current && line && editor.goTo(file, line, false)}
            >
              <i title={file}>{line}</i>
              {before}
              <span class="vk-keyword">{op}</span>
              {after}
            </div>
          );
        })}
      </div>
    </div>
  );
}
