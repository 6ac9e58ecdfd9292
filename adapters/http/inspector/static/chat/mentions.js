// Mentions in a message's text. One counts for as long as its `@name` stands there.
import { fold, wordsOf } from "../lib/words.js";

const LONGEST_QUERY = 100;
const MOST_OFFERED = 8;
const WORD = /[\p{L}\p{N}]/u;

/** Where each `@name` stands. Of two names that begin alike, the longer counts. */
export function spansIn(text, picked) {
  const named = picked.filter(({ label }) => label).sort((one, other) => other.label.length - one.label.length);
  const spans = [];
  for (let start = -1; named.length && (start = text.indexOf("@", start + 1)) >= 0;) {
    const stands = ({ label }) => text.startsWith(label, start + 1) && !goesOn(text, start + label.length);
    const mention = /[a-z\d]/i.test(text[start - 1] ?? "") ? null : named.find(stands);
    if (!mention) continue;
    spans.push({ mention, start, end: start + 1 + mention.label.length });
    start += mention.label.length;
  }
  return spans;
}

/** Whether a word goes on after this place. Some scripts put no space between words, so only ASCII tells. */
const goesOn = (text, last) => WORD.test(text[last]) && /\w/.test(text[last + 1] ?? "");

/** One without a label came with an edited message whose text never named it. It stays until it is removed. */
export function mentionsIn(text, picked) {
  const all = [...spansIn(text, picked).map(({ mention }) => mention), ...picked.filter(({ label }) => !label)];
  return all.filter((mention, place) => all.findIndex((other) => isSame(other, mention)) === place);
}

export const isSame = (one, other) => one.type === other.type && one.id === other.id;

/** Two things of one name get different labels, or the text could not say which of them was deleted. */
export function labelled({ type, id, name }, text, picked) {
  const taken = mentionsIn(text, picked).filter((other) => !isSame(other, { type, id }));
  const plain = name.replace(/\s+/g, " ").trim();
  let label = plain;
  for (let copy = 2; taken.some((other) => other.label === label); copy += 1) label = `${plain} (${copy})`;
  return { type, id, displayName: name, label };
}

export function withoutMention(text, picked, mention) {
  const spans = spansIn(text, picked).filter((span) => isSame(span.mention, mention));
  return spans.reduceRight((rest, { start, end }) => rest.slice(0, start) + rest.slice(end).replace(/^ /, ""), text);
}

/**
 * What is being typed after an `@`, up to the caret. It may hold spaces only if it grew out of `previous`,
 * so that text which already stood on the line is never taken for a part of it.
 */
export function queryAt(text, end, picked, previous) {
  const found = text.slice(Math.max(end - LONGEST_QUERY, 0), end).match(/(?<![\w@])@((?:[^\s@][^\n@]*)?)$/);
  if (!found) return null;
  const [words, start] = [found[1], end - found[0].length];
  if (/\s/.test(words) && previous?.start !== start) return null;
  return spansIn(text, picked).some((span) => span.start === start && span.end <= end) ? null : { start, end, words };
}

/** Those with every word in their name or their conversation's title. Matches in the name come first. */
export function matching(items, typed) {
  const words = wordsOf(typed);
  const holds = (text) => words.every((word) => fold(text).includes(word));
  const found = items.filter(({ name, title = "" }) => holds(`${name} ${title}`));
  const rank = ({ name }) => (fold(name).trim() === fold(typed).trim() ? 0 : holds(name) ? 1 : 2);
  return found.sort((one, other) => rank(one) - rank(other)).slice(0, MOST_OFFERED);
}
