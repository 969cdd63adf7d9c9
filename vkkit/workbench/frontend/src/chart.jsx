// Draws the charts of vkkit/plot/charts.py as SVG, in the colours of the notebook's theme.
import { format } from "d3-format";
import { scaleLinear, scaleLog } from "d3-scale";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

const MARGIN = { left: 46, right: 10, top: 20, bottom: 20 };
const DIGIT = 6; // pixels; at least the mean width of a label's characters
const DRAG = 5; // pixels; less is a click

const REACH = 3; // pixels; a click on a picture takes the worst texel this near, and a mark is this wide
const THINNEST = 8; // a picture that is longer than this for its breadth is stretched

// From a share of the colour range to RGBA. Values use viridis, at five points.
const VALUE_COLOURS = scaleLinear(
  [0, 0.25, 0.5, 0.75, 1],
  [
    [68, 1, 84, 255],
    [59, 82, 139, 255],
    [33, 145, 140, 255],
    [94, 201, 98, 255],
    [253, 231, 37, 255],
  ],
);
// Errors fade from transparent into blue, which works on light and dark backgrounds.
const ERROR_COLOURS = scaleLinear([
  [40, 130, 200, 16],
  [40, 130, 200, 220],
]);
const GREYS = scaleLinear([
  [0, 0, 0, 255],
  [255, 255, 255, 255],
]);

/** Values outside the domain go to its ends. One that is not finite arrives as null, and goes to the upper end. */
function clampedScale(domain, range, logarithmic = false) {
  return (logarithmic ? scaleLog : scaleLinear)(domain, range).clamp(true).unknown(range[1]);
}

const wholeTicks = (scale, count) => scale.ticks(Math.max(count, 1)).filter(Number.isInteger);

/** Ticks for a logarithmic scale. They are whole decades apart, and count from 1. */
function powersOfTen(scale, count) {
  const [low, high] = scale.domain().map(Math.log10);
  const decades = Math.ceil((high - low) / (count + 1));
  const exponents = wholeTicks(scaleLinear().domain([low, high]), high - low);
  return exponents.filter((exponent) => exponent % decades === 0).map((exponent) => 10 ** exponent);
}

/** Small numbers, and those from `large` up, are written with an exponent. */
function tickText(value, large = 1e9) {
  const size = Math.abs(value);
  return format(size && (size < 0.00999 || size >= large) ? ".9~e" : ",.10~r")(value).replace("e+", "e");
}

/** The largest width and height within this room that keep a picture's texels square. */
function fitted({ rows, columns }, width, height) {
  const aspect = Math.min(Math.max((rows[1] - rows[0]) / (columns[1] - columns[0]), 1 / THINNEST), THINNEST);
  const across = Math.max(1, Math.min(width, height / aspect));
  return [across, across * aspect];
}

export function Chart({ chart, focus, onPick, onZoom }) {
  const box = useRef();
  const [[width, height], setSize] = useState([0, 0]);
  const [drag, setDrag] = useState(null);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) =>
      setSize([contentRect.width, contentRect.height]),
    );
    observer.observe(box.current);
    return () => observer.disconnect();
  }, []);

  const isPicture = chart.kind === "picture";
  const cells = isPicture || chart.kind === "cells";
  const ends = (edges) => [edges[0] - 0.5, edges.at(-1) - 0.5];
  const xRange = cells ? ends(chart.columns) : chart.x_range;
  // Half of the last label may stand beyond the axis.
  const overhang = Math.max(MARGIN.right, (DIGIT * tickText(Math.ceil(xRange[1])).length) / 2);
  const { left, top } = MARGIN;
  const room = [width - overhang - left, height - MARGIN.bottom - top];
  const [across, down] = isPicture ? fitted(chart, ...room) : room;
  const [right, bottom] = [left + across, top + down];
  const x = clampedScale(xRange, [left, right]);
  const y = cells
    ? clampedScale(ends(chart.rows), [top, bottom])
    : clampedScale(chart.y_range, [bottom, top], chart.logarithmic);
  const yTicks = (count) =>
    cells ? wholeTicks(y, count) : chart.logarithmic ? powersOfTen(y, count) : y.ticks(count);

  function pointer(event) {
    const frame = box.current.getBoundingClientRect();
    const within = (value, low, high) => Math.max(low + 0.01, Math.min(value, high - 0.01));
    return [within(event.clientX - frame.left, left, right), within(event.clientY - frame.top, top, bottom)];
  }

  function release(event) {
    if (!drag) return;
    const [from, to] = [drag[0], pointer(event)];
    const span = (scale, axis) => {
      const [low, high] = [from[axis], to[axis]]
        .map((pixel) => Math.round(scale.invert(pixel)))
        .sort((a, b) => a - b);
      return [low, high + 1];
    };
    setDrag(null);
    if (onZoom && Math.hypot(to[0] - from[0], to[1] - from[1]) > DRAG) {
      onZoom({ rows: span(y, 1), columns: span(x, 0) });
    } else if (isPicture) {
      onPick?.({ rows: texelsNear(y, to[1]), columns: texelsNear(x, to[0]) });
    } else if (cells) {
      onPick?.({
        rows: cellAt(chart.rows, y.invert(to[1])),
        columns: cellAt(chart.columns, x.invert(to[0])),
      });
    } else {
      const distances = chart.x.map((at, i) => Math.hypot(x(at) - to[0], (y(chart.y[i]) - to[1]) / 2));
      onPick?.({ x: chart.x[distances.indexOf(Math.min(...distances))] });
    }
  }

  function press(event) {
    if (event.button || !onPick) return;
    box.current.setPointerCapture(event.pointerId);
    setDrag([pointer(event), pointer(event)]);
  }

  const draw = () => (
    <>
      <text class="vk-title" x={left} y={12}>
        {chart.title}
      </text>
      {yTicks(Math.max(3, (bottom - top) / 35)).map((tick) => (
        <g transform={`translate(0 ${y(tick)})`}>
          <line class="vk-grid" x1={left - 3} x2={isPicture ? left : right} />
          <text x={left - 6} dy="0.32em" text-anchor="end">
            {tickText(tick, chart.logarithmic ? 1e5 : 1e9)}
          </text>
        </g>
      ))}
      {(chart.diagonal ? x.ticks(3) : wholeTicks(x, (right - left) / 80)).map((tick) => (
        <g transform={`translate(${x(tick)} ${bottom})`}>
          <line class="vk-axis" y2={3} />
          <text y={14} text-anchor="middle">
            {tickText(tick)}
          </text>
        </g>
      ))}
      <line class="vk-axis" x1={left} x2={right} y1={bottom} y2={bottom} />
      {cells ? (
        <>
          {isPicture ? <Picture {...{ chart, x, y }} /> : <Cells {...{ chart, x, y }} />}
          {focus && <circle class="vk-ring" cx={x(focus[1])} cy={y(focus[0])} r={6} />}
          <Key chart={chart} right={Math.min(Math.max(right, left + TITLE_AND_KEY), left + room[0])} />
        </>
      ) : (
        <Points {...{ chart, x, y, focus, top, bottom }} />
      )}
    </>
  );
  // The whole workbench renders at every keystroke, and the same nodes cost nothing to compare.
  const drawing = useMemo(() => width > 0 && draw(), [chart, focus, width, height]);

  return (
    <div
      class="vk-chart"
      ref={box}
      data-pickable={Boolean(onPick)}
      onPointerDown={press}
      onPointerMove={(event) => drag && setDrag([drag[0], pointer(event)])}
      onPointerUp={release}
    >
      {width > 0 && (
        <svg width={width} height={height} role="img" aria-label={chart.title}>
          {drawing}
          {drag && onZoom && <Selection drag={drag} rows={cells ? null : [top, bottom]} />}
        </svg>
      )}
    </div>
  );
}

function cellAt(edges, position) {
  const cell = edges.findLastIndex((edge) => edge - 0.5 <= position);
  return edges.slice(cell, cell + 2);
}

/** The span of the texel at a pixel, and of its neighbours if they are too small to aim at. */
function texelsNear(scale, pixel) {
  const [low, high] = scale.domain();
  const [start, end] = scale.range();
  const reach = Math.floor((REACH * (high - low)) / (end - start));
  const texel = Math.round(scale.invert(pixel));
  return [Math.max(texel - reach, low + 0.5), Math.min(texel + reach + 1, high + 0.5)];
}

function Selection({ drag: [from, to], rows }) {
  const [upper, lower] = rows ?? [from[1], to[1]];
  return <path class="vk-selection" d={`M${from[0]} ${upper}H${to[0]}V${lower}H${from[0]}z`} />;
}

function Points({ chart, x, y, focus, top, bottom }) {
  const at = (i) => `${x(chart.x[i]).toFixed(1)} ${y(chart.y[i]).toFixed(1)}`;
  const path = (draw) => chart.x.map((_, i) => draw(i) || "").join("");
  const bar = (i) =>
    `M${x(chart.x[i])} ${y(chart.y[i] - chart.spread[i])}V${y(chart.y[i] + chart.spread[i])}`;
  return (
    <>
      {focus && <path class="vk-cursor" d={`M${x(focus[1])} ${top}V${bottom}`} />}
      {chart.level && <path class="vk-level" d={`M${x(-Infinity)} ${y(chart.level)}H${x(Infinity)}`} />}
      {chart.diagonal && (
        <path class="vk-level" d={`M${chart.x_range.map((end) => [x(end), y(end)]).join("L")}`} />
      )}
      {chart.spread && <path class="vk-axis" d={path((i) => `${i ? "L" : "M"}${at(i)}`) + path(bar)} />}
      <path
        class="vk-dots"
        stroke-width={chart.x.length > 64 ? 3 : 6}
        d={path((i) => !chart.bad[i] && `M${at(i)}h0`)}
      />
      <path class="vk-crosses" d={path((i) => chart.bad[i] && `M${at(i)}m-3 -3l6 6m0 -6l-6 6`)} />
    </>
  );
}

/** How many whole cells fit between the first edge and the last. */
const filled = (edges) => (edges.at(-1) - edges[0]) / (edges[1] - edges[0]);

const KEY = 48; // the colour key's width
const TITLE_AND_KEY = 210; // pixels; above a narrower picture they would meet

const coloursOf = (chart) =>
  chart.errors ? ERROR_COLOURS : chart.kind === "picture" ? GREYS : VALUE_COLOURS;
// d3 writes every result into the same array, so each is copied.
const colourOf = (chart, share) => [...coloursOf(chart)(share)];

function frameOf(x, y) {
  const [left, top] = [x(-Infinity), y(-Infinity)];
  return { x: left, y: top, width: x(Infinity) - left, height: y(Infinity) - top };
}

function Key({ chart, right }) {
  const steps = () => Array.from({ length: 32 }, (_, i) => colourOf(chart, i / 31));
  const key = useMemo(() => dataUrl([steps()]), [coloursOf(chart)]);
  const [low, high] = chart.range.map((end) =>
    tickText(Number.isInteger(end) && Math.abs(end) < 1e5 ? end : Number(end.toPrecision(2))),
  );
  const keyEnd = right - DIGIT * high.length - 4;
  return (
    <>
      <text x={keyEnd - KEY - 4} y={12} text-anchor="end">
        {low}
      </text>
      <image href={key} preserveAspectRatio="none" x={keyEnd - KEY} y={5} width={KEY} height={7} />
      <text x={right} y={12} text-anchor="end">
        {high}
      </text>
    </>
  );
}

function Cells({ chart, x, y }) {
  const { rows, columns, values, range } = chart;
  const share = clampedScale(range, [0, 1], chart.errors);
  const wrong = (value) => value === null || (chart.errors && value > 1);
  const cells = useMemo(
    () => dataUrl(values.map((row) => row.map((value) => colourOf(chart, share(value))))),
    [chart],
  );
  const box = (row, column) => {
    const [left, top] = [x(columns[column] - 0.5), y(rows[row] - 0.5)];
    // The last cell may be a sliver, and a wrong one must still show.
    const [width, height] = [x(columns[column + 1] - 0.5) - left, y(rows[row + 1] - 0.5) - top];
    return `M${left} ${top}h${Math.max(width, 3)}v${Math.max(height, 3)}H${left}z`;
  };
  const marks = values.flatMap((row, i) => row.map((value, j) => (wrong(value) ? box(i, j) : ""))).join("");
  return (
    <>
      <svg {...frameOf(x, y)} viewBox={`0 0 ${filled(columns)} ${filled(rows)}`} preserveAspectRatio="none">
        <image href={cells} width={columns.length - 1} height={rows.length - 1} />
      </svg>
      <path class="vk-wrong" d={marks} />
    </>
  );
}

function Picture({ chart, x, y }) {
  // In pixels of the file. The last block of texels may be a part of one.
  const [height, width] = [chart.rows, chart.columns].map(
    ([start, end], i) => (end - start) / chart.block[i],
  );
  const mark = ([row, column]) =>
    `M${x(column) - REACH / 2} ${y(row) - REACH / 2}h${REACH}v${REACH}h${-REACH}z`;
  return (
    <>
      <svg
        class="vk-picture"
        {...frameOf(x, y)}
        viewBox={`0 0 ${width} ${height}`}
        preserveAspectRatio="none"
      >
        <image
          href={`data:image/png;base64,${chart.png}`}
          width={Math.ceil(width)}
          height={Math.ceil(height)}
        />
      </svg>
      <path class="vk-wrong" d={chart.marks?.map(mark).join("")} />
    </>
  );
}

/** A data URL with one pixel for each colour. */
function dataUrl(colours) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: colours[0].length,
    height: colours.length,
  });
  const pixels = new ImageData(Uint8ClampedArray.from(colours.flat(2)), canvas.width);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas.toDataURL();
}
