import pytest

from turnlog.domain.speech.markdown import SpokenText
from turnlog.domain.speech.segmenter import SentenceSegmenter

CODE = "secret = load(). Then more secret code follows here.\nprint(secret)  # and a long remark on it\n"


@pytest.mark.parametrize(
    ("markdown", "words"),
    [
        ("## A **bold** and _slanted_ ~~old~~ title ##", "A bold and slanted old title"),
        ("> - [x] Buy `milk`\n* Pay\n", "Buy milk. Pay"),
        ("See [the guide](https://a.org/x_(y)) and ![a cat](cat.png)[^1].", "See the guide and a cat."),
        ("Go to https://www.example.org/a/b?c=1. Or <https://b.org>", "Go to example.org. Or b.org"),
        ("2 * 3 < 8 and 2*3 > 1 in snake_case or `a[0] <b>`", "2 * 3 < 8 and 2 × 3 > 1 in snake_case or a[0] <b>"),
        ("| Name | Age |\n|---|--:|\n| Rex | 3 |", "Name, Age. Rex, 3"),
        ("Fish &amp; chips<br>now \\*here\\* 🎉", "Fish & chips now here"),
        ("---\n***\n[1]: https://a.org\n", ""),
        ("1. First\n\n    still the first\n", "1. First. still the first"),
    ],
)
def test_marks_are_not_read_out(markdown, words):
    assert SpokenText().of(markdown) == words


@pytest.mark.parametrize("longest", [40, 300])
@pytest.mark.parametrize(
    "block",
    [
        f"\n```python\n{CODE}```\n",
        f"\n~~~\n{CODE}```\n{CODE}~~~\n",
        f"\n````md\n```\n{CODE}```\n{CODE}````\n",
        f"\n- ```\n  {CODE}  ```\n",
        f"\n> ```\n> {CODE}> ```\n",
        f" ```python\n{CODE}```\n",
        f"\r\n```\r\n{CODE}```\r\n",
        "\n\n" + "".join(f"    {line}\n" for line in CODE.splitlines()),
    ],
)
def test_a_code_block_over_several_segments_is_silent(block, longest):
    segmenter, spoken = SentenceSegmenter(max_chars=longest), SpokenText()
    pieces = segmenter.feed(f"Try this:{block}That is all.") + segmenter.flush()
    assert len(pieces) > 2
    assert " ".join(filter(None, map(spoken.of, pieces))) == "Try this: That is all."


def test_emphasis_and_links_may_span_segments():
    spoken = SpokenText()
    assert [spoken.of("**Read [this. "), spoken.of("And that](https://a.org).**")] == ["Read this.", "And that."]
