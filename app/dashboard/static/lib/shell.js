// A command that a POSIX shell takes literally, whatever the names and values in it hold.

const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/** Characters that do not show are escaped, so that what is pasted is what was read. */
function visibleJson(value) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 1)
    .replace(/\n */g, " ")
    .replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (letter) => letter.split("").map(escaped).join(""));
}

export function curl(url, body, needsKey) {
  return [
    `curl ${quoted(url)}`,
    needsKey && '-H "Authorization: Bearer $EPOCHAL_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${quoted(visibleJson(body))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}
