import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { columnTable } from "../parts/column-table.js";
import { deleteButton } from "../parts/buttons.js";
import { card, dotted, heading } from "../parts/layout.js";
import { warnings } from "../parts/states.js";
import { trainForm } from "../parts/train-form.js";
import { datasetUpload, latestUpload } from "../parts/upload.js";

const MARKS = {
  ",": "comma",
  ";": "semicolon",
  "\t": "tab",
  "|": "bar",
  " ": "space",
  ".": "point",
};

export async function datasetView({ id }) {
  const address = path`datasets/${id}`;
  const dataset = await get(address);
  const columns = columnTable(dataset);
  const size = dotted(count(dataset.rows, "row"), count(dataset.columns.length, "column"));
  return [
    heading(
      dataset.name,
      size,
      deleteButton(
        "dataset",
        address,
        "Models that were trained on it stay, but lose their plots of held-out rows.",
      ),
    ),
    warnings(dataset.warnings),
    h(
      "div.with-side",
      h("div.stack", card("Columns", columns.element), readingCard(dataset)),
      card("Train a model", trainForm(dataset, columns)),
    ),
  ];
}

function readingCard({
  id,
  reading: { format, encoding, delimiter, decimal, sheet, skipped_rows: skipped },
}) {
  const facts = [
    ["Format", format.toUpperCase()],
    ["Sheet", sheet],
    ["Encoding", encoding?.toUpperCase()],
    ["Separator", MARKS[delimiter] ?? delimiter],
    ["Decimal mark", MARKS[decimal]],
    ["Skipped above the header", skipped && count(skipped, "row")],
  ];
  const file = latestUpload.datasetId === id ? latestUpload.file : null;
  return card(
    "How it was read",
    h(
      "dl.facts",
      facts
        .filter(([, value]) => value)
        .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
    h(
      "details",
      h("summary", "Read it another way"),
      datasetUpload({
        file,
        showOptions: true,
        prompt: "Set the options below, then drop the file again",
        hint: "It becomes a new dataset",
      }),
    ),
  );
}
