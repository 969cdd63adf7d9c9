// The simulator's notes in the editor: values at the ends of lines, counts in a gutter, and dimmed lines.
// An edit removes them.
import { Compartment, EditorState, RangeSet } from "@codemirror/state";
import { Decoration, EditorView, GutterMarker, WidgetType, gutter } from "@codemirror/view";

const notes = new Compartment();
const dimmed = new Compartment();
const unreached = Decoration.line({
  class: "vk-unreached",
  attributes: { title: "No case on the simulator reached this line" },
});
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const exact = (count) => count.toLocaleString("en-US");
const span = (className, textContent) =>
  Object.assign(document.createElement("span"), { className, textContent });

class Values extends WidgetType {
  constructor(text) {
    super();
    this.text = text;
  }

  toDOM() {
    return span("vk-values", this.text);
  }
}

class Counts extends GutterMarker {
  constructor(counts, most) {
    super();
    Object.assign(this, { counts, most });
  }

  toDOM() {
    const { steps, executions, divergence, read, written, shared } = this.counts;
    const percent = `${Math.ceil(divergence * 100)}%`;
    const row = span("vk-counts", "");
    row.style.setProperty("--share", `${(100 * executions) / this.most}%`);
    row.title = [
      `${steps}${exact(executions)} executions, ${percent} divergent`,
      `${exact(read)} bytes read and ${exact(written)} written in buffers, ${exact(shared)} in shared memory`,
    ].join("\n");
    row.append(
      span("", `${short.format(executions)}×`),
      span("vk-warned", divergence ? percent : ""),
      span("", read + written ? bytesText(read + written) : ""),
    );
    return row;
  }
}

function bytesText(count) {
  const power = Math.min(3, Math.floor(Math.log10(count) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

export const annotations = [
  notes.of([]),
  dimmed.of([]),
  EditorState.transactionExtender.of((change) =>
    change.docChanged ? { effects: [notes.reconfigure([]), dimmed.reconfigure([])] } : null,
  ),
];

/** A transaction that shows these, each of which has a `line`. */
export function annotate({ doc }, values, counts) {
  const within = (list) => list.filter(({ line }) => line >= 1 && line <= doc.lines);
  const most = Math.max(...counts.map((found) => found.executions));
  const widgets = within(values).map(({ line, text }) =>
    Decoration.widget({ widget: new Values(text), side: 1 }).range(doc.line(line).to),
  );
  const markers = within(counts).map((found) => new Counts(found, most).range(doc.line(found.line).from));
  const column = markers.length ? gutter({ markers: () => RangeSet.of(markers, true) }) : [];
  return { effects: notes.reconfigure([EditorView.decorations.of(Decoration.set(widgets, true)), column]) };
}

/** A transaction that dims these, each of which has a `line`. */
export function dim({ doc }, lines) {
  const starts = lines.filter(({ line }) => line <= doc.lines).map(({ line }) => doc.line(line).from);
  const ranges = starts.map((start) => unreached.range(start));
  return { effects: dimmed.reconfigure(EditorView.decorations.of(Decoration.set(ranges, true))) };
}
