import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { whole } from "../lib/format.js";
import { created } from "../parts/columns.js";
import { card, heading } from "../parts/layout.js";
import { pagedList } from "../parts/list.js";
import { empty } from "../parts/states.js";
import { datasetUpload } from "../parts/upload.js";

const COLUMNS = [
  { name: "Dataset", cell: ({ id, name }) => h("a", { href: path`#/datasets/${id}` }, name) },
  { name: "Format", cell: ({ reading }) => reading.format },
  { name: "Rows", cell: ({ rows }) => whole(rows), numeric: true },
  { name: "Columns", cell: ({ columns }) => whole(columns.length), numeric: true },
  created,
];

export async function datasetsView(visit) {
  const list = await pagedList(visit, "datasets", {
    columns: COLUMNS,
    whenEmpty: () => empty("No datasets yet. Drop a file above."),
  });
  return [
    heading("Datasets", "Open one to train a model on it."),
    datasetUpload(),
    card(null, list),
  ];
}
