// A model's Markdown. Its HTML is shown as text and its images as links, and the sanitiser stands behind both rules.
import DOMPurify from "../vendor/dompurify.js";
import { Marked } from "../vendor/marked.js";
import { html, useLayoutEffect, useRef } from "./view.js";

// The parser's time can grow faster than its input.
const LONGEST = 100_000;
const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};

const marked = new Marked({
  tokenizer: { html() {}, tag() {} },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image({ href, text }) {
      const label = `Image: ${text || href}`;
      return this.link({ href, text: label, tokens: [{ type: "text", raw: label, text: label }] });
    },
  },
});

function nodesOf(text) {
  if (text.length > LONGEST) return plain(text);
  try {
    const nodes = DOMPurify.sanitize(marked.parse(text), ALLOWED);
    for (const link of nodes.querySelectorAll("a[href]")) {
      Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
    }
    return nodes;
  } catch {
    return plain(text); // Nested too deeply to parse.
  }
}

function plain(text) {
  return Object.assign(document.createElement("p"), { className: "plain", textContent: text });
}

export function Markdown({ text }) {
  const element = useRef();
  useLayoutEffect(() => element.current.replaceChildren(nodesOf(text)), [text]);
  return html`<div class="markdown" dir="auto" ref=${element}></div>`;
}
