// Finding typed words in a text, however either is cased or accented.

// Letters that Unicode does not take apart into a plain one and an accent.
const PLAIN = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ", "’": "'", "‘": "'", "“": '"', "”": '"' };
const SPECIAL = new RegExp(`[${Object.keys(PLAIN).join("")}]`, "g");

export function fold(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
  return bare.replace(SPECIAL, (letter) => PLAIN[letter]);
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
