"""Id lists and tables, as users save them."""

from tools.fuzz.target import Target, chance_of
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_list import IdList, read_ids

_NAMES = ["list.txt"] * 5 + ["list.gmt", "list.gmx", "list.fa"]


def check(data: bytes) -> None:
    chance = chance_of(data)
    name = chance.choice(_NAMES)
    if (found := _read(data, name)) is None:
        return
    assert found.ids or found.report(name), "an empty list has no note"
    assert len({id_.casefold() for id_ in found.ids}) == len(found.ids), "an id is there twice"
    assert all(id_.split() == [id_] and id_.isprintable() for id_ in found.ids), "an id is blank or unprintable"
    # Alone on its line an id may be refused, or be taken for a header, but never be changed or dropped in silence.
    if again := _read("\n".join(["gene_id", *found.ids]), "list.txt"):
        kept = [id_ for number, id_ in enumerate(found.ids, 2) if number not in again.skipped]
        assert again.ids == kept, "the ids do not read back"
    if data.isascii() and b"\0" not in data and b"\r" not in data:
        saved = (
            data.decode().replace("\n", chance.choice(["\r\n", "\r"])).encode(chance.choice(["utf-8-sig", "utf-16"]))
        )
        assert _read(saved, name) == found, "the encoding or the line ends change the result"


def _read(content: str | bytes, name: str) -> IdList | None:
    try:
        return read_ids(content, name)
    except IdListError as error:
        assert name in str(error) and len(str(error)) < 1_000, "a refusal is not short, or does not name the file"
        return None


def seeds() -> list[bytes]:
    texts = [
        "PF3D7_0102600\nPF3D7_0203100\n",
        "Kinases\n\nBRAF, AKT1; PTEN\n# checked\nl(2)gl\nTotal: 4\n",
        'Gene ID,Product,p\nTb927.10.70,"a kinase, putative",0.5\nTb927.3.1380,unknown,1e-5\nNA,,\n',
        '"","baseMean","padj"\n"ENSG00000141510",10.5,0.1\n"ENSG00000012048",3.5,0.2\n',
        "symbol gene_id\nTP53 7157\nBRCA1 672\n",
        "BRAF\tup\t1.5\nIDS\tdown\t2.5\nPTEN\tup\t0.5\n",
        'genes <- c("BRAF", "PTEN")\n',
        '["cgd1_10", "cgd2_1480"]',
        "> my genes\n- Mapk1\n- Mapk3  # lost\n1. ARG5,6\n",
        "| id | n |\n|---|---|\n| g1 | 1 |\n| g2 | 2 |\n",
        "track name=x\nchr1\t10\t20\tBRAF\nchr2\t30\t40\tPTEN\n",
        "#CHROM\tPOS\tID\n1\t100\trs123\tA\tG\t.\tPASS\tDP=1\n",
        "MY_SET\tna\tBRAF\tPTEN\tKRAS\n",
        "MY_SET\nhttp://example.org/set\nBRAF\nPTEN\n",
        ">sp1\nMKLV\n>sp2\nMKIV\n",
        "BRAF\n2-Sep\n45537\n",
    ]
    return [*(text.encode() for text in texts), "id\nCafé1\n".encode("cp1252"), "id\r\nβ2m\r\n".encode("utf-16")]


_WORDS = (
    "gene_id id symbol locus_tag Entrez Total NA #N/A sep=; PF3D7_0102600 BRAF chr1 7157.0 GO:0001 genes of http://"
)
TARGET = Target(check, seeds, [*_WORDS.split(), "\t", '"', "\ufeff", "“", "\x1b[0m", "\ufdfa", "²", "ß", "\u2028"])
