// Changes drawn nodes into new ones and leaves alone what is the same, so that a selection or a scroll stays.

export function patch(element, fresh) {
  const selection = getSelection();
  const range = selection.rangeCount && !selection.isCollapsed ? selection.getRangeAt(0) : null;
  const selected = range && element.contains(range.commonAncestorContainer) ? placeOf(element, range) : null;
  patchChildren(element, fresh);
  // Closing a `**`, or a blank line in a list, moves text into another element.
  if (selected && range.toString() !== selected.text) selectAgain(element, selected);
}

function patchChildren(parent, fresh) {
  const [old, wanted] = [[...parent.childNodes], [...fresh.childNodes]];
  wanted.forEach((node, place) => (old[place] ? patchNode(old[place], node) : parent.append(node)));
  for (const node of old.slice(wanted.length)) node.remove();
}

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    let same = 0;
    while (same < old.length && old.data[same] === fresh.data[same]) same += 1;
    return old.replaceData(same, old.length - same, fresh.data.slice(same));
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh);
}

function placeOf(element, range) {
  const before = new Range();
  before.setStart(element, 0);
  before.setEnd(range.startContainer, range.startOffset);
  return { start: before.toString().length, text: range.toString() };
}

function selectAgain(element, { start, text }) {
  const whole = element.textContent;
  const places = [whole.lastIndexOf(text, start), whole.indexOf(text, start)].filter((place) => place >= 0);
  const [nearest] = places.sort((one, other) => Math.abs(one - start) - Math.abs(other - start));
  if (!text || nearest === undefined) return;
  getSelection().setBaseAndExtent(...pointAt(element, nearest), ...pointAt(element, nearest + text.length));
}

function pointAt(element, offset) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode() && offset > texts.currentNode.length) offset -= texts.currentNode.length;
  return [texts.currentNode, offset];
}
