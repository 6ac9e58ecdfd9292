// Finding typed words in a text, however either is cased or accented.

// As `fold` in domain/search.py, so that what the server found can be marked.
const AS_TYPED = new Map(
  "ßss øo łl đd ðd ħh ŧt ıi æae œoe þth ςσ ⁄/".split(" ").map((pair) => [pair[0], pair.slice(1)]),
);
const ACCENTS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff";
const VOWELS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670";
const OPTIONAL = new RegExp(`[\\p{Cf}${ACCENTS}${VOWELS}\ufe00-\ufe0f]`, "gu");

export function fold(text) {
  return text
    .replace(/[‘’‚‛′ʼ´]/g, "'")
    .normalize("NFKD")
    .toLowerCase()
    .replace(OPTIONAL, "")
    .replace(/[“”„‟«»]/g, '"')
    .replace(/[‐‒–—―−]/g, "-")
    .replace(/[^\0-\x7f]/g, (letter) => AS_TYPED.get(letter) ?? letter)
    .normalize("NFC");
}

export const wordsOf = (typed) => fold(typed).split(/\s+/).filter(Boolean);

/** The text in pieces, as `{text, found}`. */
export function pieces(text, typed) {
  const letters = text.match(/\P{M}\p{M}*|\p{M}+/gu) ?? [];
  const folded = letters.map(fold);
  const letterAt = folded.flatMap((part, place) => Array(part.length).fill(place));
  const [whole, found] = [folded.join(""), new Set()];
  for (const word of wordsOf(typed)) {
    for (let start = -1; (start = whole.indexOf(word, start + 1)) >= 0;) {
      for (const place of letterAt.slice(start, start + word.length)) found.add(place);
    }
  }
  const runs = [];
  letters.forEach((letter, place) => {
    if (runs.at(-1)?.found === found.has(place)) runs.at(-1).text += letter;
    else runs.push({ text: letter, found: found.has(place) });
  });
  return runs;
}
