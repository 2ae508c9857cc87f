import { svg } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { extent, frame, padded, responsive } from "./frame.js";

/** Predicted against actual, with the diagonal on which a perfect model's rows would lie. */
export function scatter(sample) {
  const range = padded(extent(sample.flatMap(({ expected, predicted }) => [expected, predicted])));
  const [low, high] = range;
  return responsive((width) => {
    const { element, x, y } = frame({
      title: "Predicted against actual",
      width,
      height: 300,
      xAxis: { name: "Actual", range },
      yAxis: { name: "Predicted", range },
    });
    const dot = ({ row, expected, predicted }) =>
      svg(
        "circle.dot",
        { cx: x(expected), cy: y(predicted), r: 3 },
        svg("title", `Row ${row}: ${number(expected)}, predicted as ${number(predicted)}`),
      );
    element.append(
      svg("line.diagonal", { x1: x(low), y1: y(low), x2: x(high), y2: y(high) }),
      ...sample.map(dot),
    );
    return element;
  }).element;
}
