import { get, withQuery } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { keepFresh } from "../lib/live.js";
import { table } from "./layout.js";
import { empty } from "./states.js";

const PAGE_SIZE = 25;

/** One page of an API list, kept fresh. The page's cursor is in the address, so Back leads to newer items. */
export async function pagedList({ query, signal }, address, { columns, whenEmpty, filter = {} }) {
  const after = query.get("after");
  const here = location.hash.split("?")[0];
  const link = (text, cursor) => {
    const href = withQuery(here, { ...Object.fromEntries(query), after: cursor });
    return h("a.button", { href }, text);
  };
  const list = h("div");
  const trouble = await keepFresh(signal, async () => {
    const { items, next } = await get(address, { ...filter, after, limit: PAGE_SIZE });
    patch(
      list,
      items.length ? table(columns, items) : after ? empty("There is nothing older.") : whenEmpty(),
      (after || next) &&
        h("div.actions.pager", after && link("← Newest"), next && link("Older →", next)),
    );
  });
  return [trouble, list];
}
