// Giving the message box the focus.

export function focusMessageBox() {
  document.getElementById("message")?.focus();
}

/** For after a click. On a phone the focus would bring up the keyboard, over what the person wants to read. */
export function offerMessageBox() {
  if (!matchMedia("(pointer: coarse)").matches) focusMessageBox();
}
