// From values to pixels and colours. A value outside a scale, or null for one that is not finite, goes to its end.

export function linear([low, high], [start, end], whole = false) {
  const scale = (value) =>
    start + (end - start) * Math.max(0, Math.min(1, ((value ?? high) - low) / (high - low)));
  scale.invert = (pixel) => low + ((pixel - start) / (end - start)) * (high - low);
  scale.ticks = (count) => {
    const rough = Math.max((high - low) / Math.max(count, 1), whole ? 1 : 0);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
  };
  return scale;
}

export function logarithmic(range, pixels) {
  const exponents = linear(range.map(Math.log10), pixels, true);
  const scale = (value) => exponents(value === null ? null : Math.log10(Math.max(value, 0)));
  scale.invert = (pixel) => 10 ** exponents.invert(pixel);
  scale.ticks = (count) => exponents.ticks(count).map((exponent) => 10 ** exponent);
  return scale;
}

export function tickText(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(10));
  const exponential = size && (size < 0.00999 || size >= 1e9);
  return exponential
    ? rounded.toExponential().replace("e+", "e")
    : rounded.toLocaleString("en-US", { maximumFractionDigits: 9 });
}

// Viridis at five points. Errors fade from nothing into blue, which works on either background.
const VALUES = [
  [68, 1, 84, 255],
  [59, 82, 139, 255],
  [33, 145, 140, 255],
  [94, 201, 98, 255],
  [253, 231, 37, 255],
];
const ERRORS = [
  [40, 130, 200, 16],
  [40, 130, 200, 220],
];

export function colourOf(share, isError) {
  const stops = isError ? ERRORS : VALUES;
  const position = share * (stops.length - 1);
  const below = Math.min(Math.floor(position), stops.length - 2);
  return stops[below].map((channel, i) => channel + (stops[below + 1][i] - channel) * (position - below));
}
