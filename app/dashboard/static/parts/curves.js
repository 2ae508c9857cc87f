// Loss curves. An ensemble trains its networks in turn, and its job has one curve through them all.

import { lineChart } from "../charts/lines.js";
import { get, path } from "../lib/api.js";

const POINTS = 1000;

/** The job's points, as a list for each network. */
export async function networksOf(job) {
  const { points } = await get(path`jobs/${job.id}/curve`, { max_points: POINTS });
  return [...Map.groupBy(points, ({ member }) => member).values()];
}

const line = (points, key, start = 0) =>
  points.filter((point) => point[key] !== null).map((point) => [point.epoch - start, point[key]]);

export function jobChart() {
  const chart = lineChart({ title: "Loss by epoch", xName: "Epoch" });

  function show(job, networks) {
    const series = [
      { name: "Training rows", lines: networks.map((points) => line(points, "loss")) },
      { name: "Held-out rows", lines: networks.map((points) => line(points, "val_loss")) },
    ];
    const bands = networks.map(([first], at) => ({
      from: first.epoch,
      name: `Network ${at + 1}`,
      short: `${at + 1}`,
    }));
    // While the end is far off, the axis grows with the curve, which would otherwise be a sliver.
    const { epoch, epochs } = job.progress;
    chart.show({
      series,
      bands: bands.length > 1 ? bands : [],
      xEnd: job.status === "running" && epoch > epochs / 20 ? epochs : 0,
    });
  }
  return { element: chart.element, show };
}

/** A job's line for a chart of several: one for each network, each from its own first epoch. */
export function seriesOf(name, networks, key) {
  return {
    name,
    lines: networks.map((points, at) => line(points, key, at && points[0].epoch - 1)),
  };
}
