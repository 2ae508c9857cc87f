// Text, as the set of its hashed tokens, stems and pairs of tokens.

const UNSPACED = "[\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}]";
const WORD = "[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\p{Join_Control}]";
const TOKEN = new RegExp(`(?:(?!${UNSPACED})${WORD})+|\\P{White_Space}`, "gu");
const UTF8 = new TextEncoder();

function crc32(text) {
  let crc = ~0;
  for (const byte of UTF8.encode(text)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

/** The rising places in `known` of a text's hashes. */
function knownPlaces(text, known) {
  const hashes = new Set();
  let previous;
  for (const token of text.normalize("NFKC").toLowerCase().match(TOKEN) ?? []) {
    const form = token.replace(/\p{Nd}/gu, "0");
    const hash = crc32(form);
    hashes.add(crc32(token)).add(hash).add(crc32(`~${[...form].slice(0, 4).join("")}`));
    if (previous !== undefined) hashes.add((Math.imul(previous, 0x9e3779b1) + hash) >>> 0);
    previous = hash;
  }
  const found = [...hashes].filter((hash) => known.has(hash)).map((hash) => known.get(hash));
  return found.sort((a, b) => a - b);
}

function ngramSlots(text, known, slots) {
  const found = knownPlaces(text, known);
  const result = zeros([1, slots]);
  for (const place of found) result.data[place % slots] += found.length ** -0.5;
  return result;
}

function ngramIndices(text, known, most) {
  const indices = knownPlaces(text, known).slice(0, most).map((place) => place + 1);
  return indices.length ? tensor([1, indices.length], indices) : zeros([1, 1]);
}
