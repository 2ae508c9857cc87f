// What charts share: scales, axes, and drawing at the width that the page gives them.

import { fill, h, svg } from "../lib/dom.js";
import { compact, number } from "../lib/format.js";

const MARGIN = { top: 22, right: 14, bottom: 42, left: 58 };

/** An element that holds `draw(width)`, drawn again when its width changes or on `redraw()`. */
export function responsive(draw) {
  const element = h("div.chart");
  let width = 0;
  const redraw = () => width && fill(element, draw(width));
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width === width) return;
    width = contentRect.width;
    requestAnimationFrame(redraw);
  }).observe(element);
  return { element, redraw };
}

export function extent(values) {
  return values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}

export function padded([low, high]) {
  const margin = (high - low || Math.abs(high) || 1) * 0.05;
  return [low - margin, high + margin];
}

function roundTicks([low, high], most) {
  const least = (high - low) / most;
  const step = [1, 2, 5, 10]
    .map((each) => each * 10 ** Math.floor(Math.log10(least)))
    .find((each) => each >= least);
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, at) => (first + at) * step + 0,
  );
}

function logTicks([low, high], most) {
  const powers = Math.log10(high / low);
  if (powers < 1) return roundTicks([low, high], most);
  const stride = Math.ceil(powers / most);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += stride) {
    ticks.push(...(powers < 2.5 ? [1, 2, 5] : [1]).map((each) => each * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

function scale([low, high], [from, to], warp) {
  return (value) => from + ((warp(value) - warp(low)) / (warp(high) - warp(low))) * (to - from);
}

const tickText = (value) =>
  Math.abs(value) >= 1e5 && Math.abs(value) < 1e15 ? compact(value) : number(value);

/** An SVG with axes, and the functions that place values on it. An axis is `{name, range, log, whole}`. */
export function frame({ title, width, height, xAxis, yAxis }) {
  const box = {
    left: MARGIN.left,
    right: width - MARGIN.right,
    top: MARGIN.top,
    bottom: height - MARGIN.bottom,
  };
  const x = scale(xAxis.range, [box.left, box.right], Number);
  const y = scale(yAxis.range, [box.bottom, box.top], yAxis.log ? Math.log : Number);
  const xTicks = roundTicks(xAxis.range, Math.max(3, width / 90)).filter(
    (tick) => !xAxis.whole || Number.isInteger(tick),
  );
  const element = svg(
    "svg",
    { width, height, role: "img", "aria-label": title },
    (yAxis.log ? logTicks : roundTicks)(yAxis.range, 6).map((tick) => [
      svg("line.grid", { x1: box.left, x2: box.right, y1: y(tick), y2: y(tick) }),
      svg("text.end", { x: box.left - 8, y: y(tick) + 4 }, tickText(tick)),
    ]),
    svg("line.axis", { x1: box.left, x2: box.right, y1: box.bottom, y2: box.bottom }),
    xTicks.map((tick) => svg("text.middle", { x: x(tick), y: box.bottom + 17 }, tickText(tick))),
    svg("text.middle.name", { x: (box.left + box.right) / 2, y: height - 4 }, xAxis.name),
    svg("text.name", { x: 0, y: 11 }, yAxis.name),
  );
  return { element, box, x, y };
}
