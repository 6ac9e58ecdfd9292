// Markdown in which nothing that was said vanishes. Where the standard would drop or swallow text, it stays as typed.
import { Marked, Renderer, Tokenizer } from "../vendor/marked.js";

export const WORKING_LINK = /^(https?:\/\/|mailto:)/i;
const MOST_EXTRA_CELLS = 20;
// Before any other character a backslash is more likely that of a path, a pattern or a formula.
const ESCAPED = /^\\[*_`~|#>]/;
const WINDOWS_PATH = /(?<!\w)(?:[A-Za-z]:\\|\.\.?\\(?=\w)|\\\\(?=\w))[^\s`|]+/;
const STARTS_WITH_PATH = new RegExp(`^${WINDOWS_PATH.source}`);

const standard = Tokenizer.prototype;
const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
const literal = (raw) => ({ type: "text", raw, text: raw });
const asTyped = (raw) => escaped(raw).replaceAll("\n", "<br>");
const anchor = (href, inner) => `<a href="${escaped(href)}">${inner}</a>`;
const titled = (title) => (title ? ` (${asTyped(title)})` : "");
const hasImage = (tokens = []) => tokens.some((token) => token.type === "image" || hasImage(token.tokens));

function cellCount(row) {
  return row.replace(/\\./g, "x").trim().replace(/^\||\|$/g, "").split("|").length;
}

/** A tokenizer that gives nothing leaves its text to the next one, and in the end to plain text. */
const tokenizer = {
  html() {},
  tag() {},

  /** A definition makes its references links, and still stands there as text. */
  def(source) {
    for (let found; (found = standard.def.call(this, source)); source = source.slice(found.raw.length + 1)) {
      const isFootnote = found.tag.startsWith("^");
      if (!isFootnote && WORKING_LINK.test(found.href)) this.lexer.tokens.links[found.tag] ??= { href: found.href };
    }
  },

  /** A row with more cells than the heading widens the table. */
  table(source) {
    const table = standard.table.call(this, source);
    if (!table) return;
    const [heading, rule, ...rows] = table.raw.split("\n");
    const extra = Math.max(...rows.map(cellCount), 0) - table.header.length;
    if (extra <= 0) return table;
    if (extra > MOST_EXTRA_CELLS) return;
    const widened = (row, cell) => row.trimEnd().replace(/(?<!\\)\|$/, "") + ` | ${cell}`.repeat(extra) + " |";
    const wide = standard.table.call(this, [widened(heading, " "), widened(rule, "-"), ...rows].join("\n"));
    return wide && { ...wide, raw: table.raw };
  },

  escape(source) {
    const token = standard.escape.call(this, source);
    return token && (ESCAPED.test(source) ? token : literal(token.raw));
  },

  /** One tilde is "about" or a range. */
  del(source, ...context) {
    return source.startsWith("~~") ? standard.del.call(this, source, ...context) : undefined;
  },

  /** `2*3*4`, a glob's stars and `__init__` are no emphasis. */
  emStrong(source, masked, before = "") {
    const token = standard.emStrong.call(this, source, masked, before);
    if (!token) return;
    const touchesAWord = /[a-z\d/)\]]/i.test(before) || /[a-z\d]/i.test(source[token.raw.length] ?? "");
    return touchesAWord || /^__\w+__$/.test(token.raw) ? literal(source.match(/^(\*+|_+)/)[0]) : token;
  },
};

const renderer = {
  checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),

  /** From the source, so that an entity is shown as it was written, like all HTML. */
  text(token) {
    if (token.tokens) return this.parser.parseInline(token.tokens);
    return escaped(token.type === "escape" ? token.text : token.raw);
  },

  code({ text, lang }) {
    const label = lang ? `<small>${escaped(lang)}</small>` : "";
    return `<pre>${label}<code>${escaped(text.replace(/\n$/, ""))}</code></pre>`;
  },

  /** Each item keeps its own number. */
  listitem(item) {
    const number = item.raw.match(/^\s*(\d+)[.)]/)?.[1];
    const drawn = Renderer.prototype.listitem.call(this, item);
    return number ? drawn.replace("<li>", `<li value="${number}">`) : drawn;
  },

  link({ raw, href, title, tokens }) {
    if (!WORKING_LINK.test(href)) return asTyped(raw);
    const inner = this.parser.parseInline(tokens);
    if (hasImage(tokens)) return `${inner} (${anchor(href, escaped(href))})${titled(title)}`;
    // A citation such as [1] keeps its brackets, and [text][1] its number.
    const isReference = raw.startsWith("[") && raw.endsWith("]");
    const label = isReference && raw.match(/(?<=\])\[[^\]]*\]$/)?.[0];
    if (isReference) return anchor(href, `[${inner}]${asTyped(label ?? "")}`);
    return anchor(href, inner.trim() ? inner : escaped(href)) + titled(title);
  },

  image({ raw, href, title, text }) {
    if (!WORKING_LINK.test(href)) return asTyped(raw);
    return anchor(href, `Image: ${asTyped(raw.endsWith("]") ? raw.slice(1) : text || href)}`) + titled(title);
  },
};

/** Inside a path no backslash is an escape. */
const path = {
  name: "path",
  level: "inline",
  start: (source) => source.match(WINDOWS_PATH)?.index,
  tokenizer(source) {
    const found = source.match(STARTS_WITH_PATH);
    return found ? literal(found[0]) : undefined;
  },
};

export const dialect = new Marked({ breaks: true, tokenizer, renderer, extensions: [path] });
