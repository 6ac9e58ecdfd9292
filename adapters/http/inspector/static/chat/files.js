// Files for a message. They are checked as the server will check them, so that a wrong one is refused at once.
import { api, get, internal, randomId, request } from "../lib/api.js";
import { count, number } from "../lib/format.js";

export const ACCEPTED = ".png,.jpg,.jpeg,.jfif,.gif,.webp,.pdf,image/png,image/jpeg,image/gif,image/webp";
// Only the content counts. A PDF's mark may stand anywhere in its first 1,024 bytes.
const KNOWN = /^(\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP)|%PDF-/s;
const HEAD_BYTES = 1024;
// Room in the request for the fields beside the text and the files.
const SPARE_BYTES = 2048;

/** Whether a file's bytes were lost in a reload. Those of an edited message are still on the server. */
export const isLost = (file) => !file.data && !file.attachmentId;

export function size(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  const [unit, name] = bytes < 2 ** 20 ? [1024, "KiB"] : [2 ** 20, "MiB"];
  return `${number(Math.ceil((bytes / unit) * 10) / 10)} ${name}`;
}

/** Each file is in the box at once, so that a quick Enter sends it too. One that fails its check leaves again. */
export function attach(draft, chosen) {
  const limits = get(internal`/message-limits`);
  const refusals = [];
  let earlier = limits.catch(() => {});
  draft.complain(null);
  for (const file of chosen) {
    const { files } = draft.box;
    const same = files.filter((kept) => kept.name === file.name && kept.size === file.size);
    if (same.some((kept) => kept.data && kept.modified === file.lastModified)) continue;
    // Attached again after a reload, it is the same message as before, and keeps that one's key.
    const lost = same.find(isLost);
    const entry = { id: lost?.id ?? randomId(), name: file.name, size: file.size, modified: file.lastModified };
    entry.data = earlier.then(() => checked(file, entry, draft.box, limits));
    earlier = entry.data.catch((error) => {
      entry.refused = true;
      refusals.push(error.message);
      draft.write({ files: draft.box.files.filter((kept) => kept !== entry) });
      draft.complain([...new Set(refusals)].join("\n"));
    });
    draft.write({ files: lost ? files.map((kept) => (kept === lost ? entry : kept)) : [...files, entry] });
  }
}

async function checked(file, entry, { text, files }, limits) {
  const refuse = (why) => {
    throw new Error(`${file.name} was not attached: ${why}`);
  };
  const unreadable = () => refuse("it can't be read. Is it a folder?");
  const head = new Uint8Array(await file.slice(0, HEAD_BYTES).arrayBuffer().catch(unreadable));
  if (!head.length) refuse("it is empty.");
  if (!KNOWN.test(String.fromCharCode(...head))) refuse("it is not a PNG, JPEG, GIF, WebP or PDF file.");

  const { maxAttachments, maxAttachmentBytes, maxBodyBytes } = await limits.catch((error) => refuse(error.message));
  const upToIt = [...files.slice(0, Math.max(files.indexOf(entry), 0)), entry];
  if (upToIt.length > maxAttachments) refuse(`a message takes at most ${count(maxAttachments, "file")}.`);
  if (file.size > maxAttachmentBytes) {
    refuse(`it has ${size(file.size)}, and the limit is ${size(maxAttachmentBytes)}.`);
  }
  // Base64 makes four bytes of three.
  const room = Math.max(Math.floor((maxBodyBytes - new Blob([text]).size - SPARE_BYTES) * 0.75), 0);
  if (upToIt.reduce((sum, kept) => sum + kept.size, 0) > room) {
    refuse(`together, a message's files may have about ${size(room)}.`);
  }
  return base64(file).catch(unreadable);
}

function base64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** The file as `POST /chat` takes it. */
export async function withData(file) {
  const { name, data, attachmentId } = file;
  if (isLost(file)) throw new Error(`A reload does not keep files. Attach ${name} again, or remove it.`);
  if (data) return { name, data: await data };
  return { name, data: await base64(await (await request(api`/attachments/${attachmentId}`)).blob()) };
}

/** A copy from a spreadsheet or a document brings a picture of its text along, which nobody means to attach. */
export function pastedFiles(clipboard) {
  return clipboard.getData("text/plain") && clipboard.types.includes("text/html") ? [] : [...clipboard.files];
}
