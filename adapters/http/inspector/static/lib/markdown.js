// A model's Markdown. Its HTML is shown as text and its images as links, and the sanitiser stands behind both rules.
import DOMPurify from "../vendor/dompurify.js";
import { WORKING_LINK, dialect } from "./dialect.js";
import { patch } from "./patch.js";
import { html, useLayoutEffect, useRef } from "./view.js";

// The parser's time can grow faster than its input.
const LONGEST = 100_000;
const ALLOWED = {
  ALLOWED_TAGS: [
    ..."a br code del em small strong".split(" "),
    ..."blockquote h1 h2 h3 h4 h5 h6 hr li ol p pre table tbody td th thead tr ul".split(" "),
  ],
  ALLOWED_ATTR: ["href", "align", "start", "value"],
  ADD_URI_SAFE_ATTR: ["align", "start", "value"],
  ALLOWED_URI_REGEXP: WORKING_LINK,
  RETURN_DOM_FRAGMENT: true,
};

function nodesOf(text) {
  if (text.length > LONGEST) return plain(text);
  try {
    const nodes = DOMPurify.sanitize(dialect.parse(text), ALLOWED);
    for (const link of nodes.querySelectorAll("a[href]")) {
      Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
    }
    // The margin has room for two digits.
    for (const item of nodes.querySelectorAll("li[value]")) item.classList.toggle("long-number", item.value > 99);
    return nodes;
  } catch {
    return plain(text); // Nested too deeply to parse.
  }
}

function plain(text) {
  const nodes = new DocumentFragment();
  nodes.append(Object.assign(document.createElement("p"), { className: "plain", textContent: text }));
  return nodes;
}

export function Markdown({ text }) {
  const element = useRef();
  useLayoutEffect(() => patch(element.current, nodesOf(text)), [text]);
  return html`<div class="markdown" dir="auto" ref=${element}></div>`;
}
