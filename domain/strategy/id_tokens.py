"""What the words of an id list look like: ids, names of columns, measurements and prose."""

import re
from collections.abc import Callable
from typing import Any

Lines = dict[int, str]
"""Text by its line number."""

SAMPLE = 200
_TOKEN = re.compile(r"(?:\([^\s,;|\"()]*\)|[^\s,;|\"\[\]])+")
FORMULA_ERRORS = ("#n/a", "#name?", "#ref!", "#value!", "#null!", "#num!", "#div/0!")
_MISSING = frozenset({"na", "n/a", "nan", "null", "none", "-", "--", ".", "=", ""}) | {*FORMULA_ERRORS}
ID = re.compile(r"(?=.*[a-zA-Z0-9])\w([\w.:+@/'-]|\([\w\[\].+-]+\))*")
URL = re.compile(r"(https?|ftp)://", re.I)
# A database's id, such as PF3D7_0102600 or YAL001C. Numbered symbols, such as CG1234, mix freely with other symbols.
SERIAL = re.compile(
    r"(?!(cg|cr|gm|kiaa|linc|olfr)\d|.*rik$|[a-z_]+_20\d\d$)(?=.*[a-z])[\w.:-]*(\d{4}|[_.]\d\d(?![a-z])|\d{3}[wc]\b)",
    re.I,
)
NOT_A_RECORD = re.compile(r"[\d.,:/+-]+(e[-+]?\d+)?%?|\d{4}-\d\d-\d\dt.*|(GO:|EC:|IPR|chr\w+:)\d.*|PF\d{5}", re.I)
PROSE = re.compile(r"[A-Za-z][a-z]{5,}\W?|(?i:the|of|and|are|this|in|for|with|from|my|list|genes|table|about)")
_MONTH = "jan|feb|f[eé]vr?|mars?|mrz|mär|apr|avr|abr|may|mai|jun|jul|aug|ago|sept?|set|oct|okt|ott|nov|d[eé]c|dez|dic"
# What a spreadsheet makes of SEPT2 or MARCH1. Oct-4, dec-11 and 14-3-3 are real names.
DATE = re.compile(
    rf"\d\d?[-./]({_MONTH})\.?([-./]\d+)?|(?-i:Feb|Mar|Apr|Sep|Oct|Nov|Dec)-\d\d"
    r"|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.](19|20)\d\d|\d\d\.\d\d\.\d\d|(19|20)\d\d[-/]\d\d?[-/]\d\d?(t.*)?",
    re.I,
)
MONTH_ALONE = rf"(?i:{_MONTH})\b\.?(?![\w-])"
_CHROMOSOME = (
    r"(?i:(\w+_)?(chr|chromosome|scaffold|contig)_?(\d+[a-z]?|[ivx]+|[ymzw]|mt|un)(_\w+)?)"
    r"|\w+_\w+_v\d|N[CTW]_[\d.]+|[23][LR]|[XY]|MT|\d\d?(?=\s+\d+\s+\d+\s+\d*[a-zA-Z])"
)
# A line of a BED file: chromosome, start, end, and then perhaps a name. A long first word is ruled out at once, since
# a chromosome's name could be looked for in it in quadratically many ways.
INTERVAL = re.compile(rf"(?=\S{{1,100}}+[\t ])({_CHROMOSOME})[\t ]+\d+[\t ]+\d+([\t ].*)?")
# Names of an id column, the surest first. The last stand for no name: R's and pandas' defaults, and row names.
_HEADERS = (
    r"(ensembl|veupathdb)? ?gene ?(source|stable)? ?(ids?|identifiers?)|locus ?(tags?|ids?)",
    r"ids?|identifiers?|accessions?( numbers?)?|source ?id|primary ?key|systematic ?(name|id)",
    r"genes?( ?list)?|locus|loci|orfs?",
    r"(?!sample|patient)[a-z ]+ (ids?|identifiers?|accessions?)|(entrez|ensembl|uniprot|refseq)id",
    r"(gene ?|hgnc |mgi )?(symbols?|names?)",
    r"entrez|ensembl|uniprot|refseq|hgnc",
    r"x|0|v1|(column|sheet|list|table) ?\d\d?|",
)
GENE, SYMBOL, DATABASE, UNNAMED = 2, 4, 5, 6


def tokenize(text: str) -> list[str]:
    found = (token.strip("'") if token.startswith("'") else token for token in _TOKEN.findall(text))
    return [token for token in found if token.casefold() not in _MISSING]


def header_rank(name: str) -> int:
    """How surely this names a column of ids: 0 is surest."""
    words = re.sub(r"\(.*\)|(?<=[a-z])(?=I[Dd])", " ", name[:200]).casefold()
    plain = " ".join(re.findall(r"[^\W_]+", words))
    return next((rank for rank, pattern in enumerate(_HEADERS) if re.fullmatch(pattern, plain)), len(_HEADERS))


def is_coded(token: str) -> bool:
    """Whether it mixes letters and digits, as most ids do and no word or measurement does."""
    return bool(ID.fullmatch(token) and re.search(r"\d", token) and not NOT_A_RECORD.fullmatch(token))


def has_serial(text: str) -> bool:
    return any(SERIAL.match(token) and is_coded(token) for token in tokenize(text))


def has_prose(text: str) -> bool:
    return any(map(PROSE.fullmatch, tokenize(text)))


def shape(token: str) -> str:
    """The same for all the ids of one series."""
    return re.sub(r"\d+", "9", token.casefold())


def most(test: Callable[[Any], object], items: list[Any]) -> bool:
    return 2 * sum(bool(test(item)) for item in items) > len(items)
