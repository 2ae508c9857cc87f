import { h, patch, svg } from "../lib/dom.js";
import { number, whole } from "../lib/format.js";
import { checkbox } from "../parts/layout.js";
import { empty } from "../parts/states.js";
import { extent, frame, padded, responsive } from "./frame.js";

const HEIGHT = 300;
export const COLOURS = 8;
export const swatch = (at) => h("span.swatch", { "data-colour": at % COLOURS });

/**
 * `show` takes `series` of `{name, lines}`, a line being a list of [x, y]. `bands` name stretches of
 * the x axis, which runs to `xEnd` at least. The legend gives the values under the pointer.
 */
export function lineChart({ title, xName }) {
  let data = { series: [] };
  const plot = responsive(draw);
  const legend = h("div.legend");
  const log = h("input", { type: "checkbox", onchange: plot.redraw });

  function draw(width) {
    const { series, bands = [], xEnd = 0 } = data;
    const isShown = ([, value]) => !log.checked || value > 0;
    const points = series.flatMap(({ lines }) => lines.flat()).filter(isShown);
    if (!points.length) return empty("There is no curve to show yet.");
    const [low, high] = extent(points.map(([, value]) => value));
    const last = Math.max(2, xEnd, extent(points.map(([at]) => at))[1]);
    const { element, box, x, y } = frame({
      title,
      width,
      height: HEIGHT,
      xAxis: { name: xName, range: [1, last], whole: true },
      yAxis: {
        name: "Loss",
        log: log.checked,
        range: log.checked ? [low / 1.1, high * 1.1] : padded([low, high]),
      },
    });
    bands.forEach(({ from, name, short }, at) => {
      const [left, right] = [x(from), x(bands[at + 1]?.from ?? last)];
      if (at % 2)
        element.prepend(
          svg("rect.band", {
            x: left,
            y: box.top,
            width: right - left,
            height: box.bottom - box.top,
          }),
        );
      if (right - left > 16)
        element.append(
          svg("text", { x: left + 4, y: box.top - 6 }, right - left > 70 ? name : short),
        );
    });
    series.forEach(({ lines }, at) => {
      for (const line of lines.map((own) => own.filter(isShown)).filter((own) => own.length)) {
        const corners = line.map(
          ([along, value]) => `${x(along).toFixed(1)},${y(value).toFixed(1)}`,
        );
        // The first corner comes twice, so that a line of one point shows as a dot.
        element.append(
          svg("path.line", {
            "data-colour": at % COLOURS,
            d: `M${corners[0]}L${corners.join(" ")}`,
          }),
        );
      }
    });
    const cursor = svg("line.cursor", { y1: box.top, y2: box.bottom });
    element.append(cursor);
    element.addEventListener("pointermove", ({ offsetX }) => {
      const along = Math.round(
        1 + Math.min(1, Math.max(0, (offsetX - box.left) / (box.right - box.left))) * (last - 1),
      );
      cursor.setAttribute("transform", `translate(${x(along)})`);
      drawLegend(along);
    });
    element.addEventListener("pointerleave", () => drawLegend());
    return element;
  }

  function drawLegend(along) {
    function entry({ name, lines }, at) {
      if (!lines.some((line) => line.length)) return null;
      const value = along && valueAt(lines, along);
      return h("span", swatch(at), name, value !== undefined && h("strong", number(value)));
    }
    patch(legend, data.series.map(entry), along && h("span.muted", `${xName} ${whole(along)}`));
  }

  function show(news) {
    data = news;
    drawLegend();
    plot.redraw();
  }

  return {
    element: h("figure", h("figcaption", legend, checkbox("Log scale", log)), plot.element),
    show,
  };
}

/** The mean over the lines that reach so far. */
function valueAt(lines, along) {
  const reaching = lines.filter(
    (line) => line.length && line[0][0] <= along && along <= line.at(-1)[0],
  );
  const values = reaching.map((line) => line.find(([own]) => own >= along)[1]);
  return values.length ? values.reduce((sum, value) => sum + value) / values.length : undefined;
}
