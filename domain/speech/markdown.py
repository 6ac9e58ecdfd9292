"""Takes out of an answer what should not be read aloud."""

import html
import re

_CONTAINERS = r"(?:\s*(?:>|[-*+•]\s|\d{1,9}[.)]\s))*\s*"
_FENCE = re.compile(rf"{_CONTAINERS}(?:(`{{3,}})[^`]*|(~{{3,}})[^~]*)")
_FENCE_AFTER_PROSE = re.compile(r"([^`]*)(`{3,})[\w+#-]*\s*")
_LIST_ITEM = re.compile(r"\s*(?:[-*+•]|\d{1,9}[.)])\s")
_LINE_MARKS = re.compile(r"\A(?:\s*(?:>|[-*+•]\s|#{1,6}\s|\[[ xX]\]\s))+|\s#+\s*\Z")
_LINK_DEFINITION = re.compile(r"\s*\[[^\]]+\]:\s+\S+.*", re.DOTALL)
_CODE_SPAN = re.compile(r"`+([^`]*)`+")
_INLINE = (
    (re.compile(r"\]\((?:[^()]|\([^()]*\))*\)?|\]\[[^\]]*\]|\[\^\w+\]"), ""),  # a link's target; a footnote mark
    (re.compile(r"<?https?://(?:www\.)?([\w.-]*\w)(?:[^\s<>]*[\w/])?>?"), r"\1"),  # of an address, only its host
    (re.compile(r"<!--.*?-->|</?[A-Za-z][A-Za-z0-9]*(?:\s+[\w-]+=[^<>]*)?\s*/?>"), " "),
    (re.compile(r"(?<=\d)\*(?=\d)"), " × "),
    (re.compile(r"\\(?=[^\w\s]|_)|!?\[|\]|`|~~"), ""),
    (re.compile(r"\*+(?=[^\s*])|(?<=[^\s*])\*+|\*{2,}|(?<![^\W_])_+|_+(?![^\W_])"), ""),  # but not 2 * 3, or a_b
    (re.compile("[\U0001f000-\U0001faff\u2600-\u27bf\ufe0f]"), ""),
)


class SpokenText:
    """Gives the words of each piece of a Markdown text. It remembers an open code block from piece to piece."""

    def __init__(self) -> None:
        self._fence = ""
        self._in_list = False
        self._in_indented_code = False
        self._after_blank = False
        self._mid_line = False

    def of(self, piece: str) -> str:
        """The words to speak for this piece, or an empty string if there are none."""
        spoken = []
        for line in re.findall(r"[^\n]*\n|[^\n]+", piece):
            if words := _words(self._prose(line)):
                spoken.append(words)
            self._mid_line = not line.endswith("\n")
        # A heading or list item has no full stop, and would run into the next line.
        return " ".join([*(f"{words}." if words[-1].isalnum() else words for words in spoken[:-1]), *spoken[-1:]])

    def _prose(self, line: str) -> str:
        if self._fence:
            marks = line.strip().lstrip("> ")
            if marks.startswith(self._fence) and not marks.strip(self._fence[0]):
                self._fence = ""
            return ""
        if not self._mid_line:
            self._follow_blocks(line)
        if self._in_indented_code:
            return ""
        if fence := _FENCE.fullmatch(line):
            self._fence = fence[1] or fence[2]
            return ""
        if fence := _FENCE_AFTER_PROSE.fullmatch(line):
            self._fence = fence[2]
            return fence[1]
        return "" if _LINK_DEFINITION.fullmatch(line) else line

    def _follow_blocks(self, line: str) -> None:
        if line.strip():
            indented = line.startswith(("    ", "\t"))
            self._in_indented_code = indented and not self._in_list and (self._after_blank or self._in_indented_code)
            if not line[0].isspace():
                self._in_list = bool(_LIST_ITEM.match(line))
        self._after_blank = not line.strip()


def _words(line: str) -> str:
    line = _LINE_MARKS.sub("", line).strip()
    if line.startswith("|"):
        line = ", ".join(cell.strip() for cell in line.split("|") if cell.strip())
    line = _CODE_SPAN.sub(lambda span: _as_entities(span[1]), line)
    for pattern, replacement in _INLINE:
        line = pattern.sub(replacement, line)
    words = " ".join(html.unescape(line).split())
    return words if any(char.isalnum() for char in words) else ""


def _as_entities(code: str) -> str:
    """Hide a code span's marks from the rules for Markdown."""
    return re.sub(r"[*_<>\[\]&\\]", lambda mark: f"&#{ord(mark[0])};", code)
