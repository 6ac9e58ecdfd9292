"""Having the database confirm that two generations hold the same rows, which spares reading and hashing them."""

from turnlog.projections.engine.comparing import digest, layout, rows_of
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Sql


def hold_the_same(sql: Sql, live: Generation, fresh: Generation) -> bool:
    """True only if their digests would be equal. It is for columns of text, bytes and whole numbers."""
    return all(_same_rows(sql, table, live, fresh) for table in fresh.table_names)


def _same_rows(sql: Sql, table: str, live: Generation, fresh: Generation) -> bool:
    one, other = live.view(sql), fresh.view(sql)
    columns, key = layout(other, table)
    if layout(one, table) != (columns, key):
        return False
    both = sql.renamed({"one": live.table_names[table], "other": fresh.table_names[table]})
    if sql.dialect == "sqlite":
        tests = (f'b."{name}" IS a."{name}" AND typeof(b."{name}") = typeof(a."{name}")' for name in columns)
        same, paired_by = " AND ".join(tests), key or ["rowid"]
    else:
        same, paired_by = "a *= b", key  # Byte for byte.
    if paired_by:
        # A look in the index for each row. To join them, PostgreSQL would copy a table to temporary files.
        paired = " AND ".join(f'b."{name}" = a."{name}"' for name in paired_by)
        [(held, matched, right)] = both.rows(
            f"""SELECT count(*), count((SELECT 1 FROM {{other}} b WHERE {paired} AND {same})),
                (SELECT count(*) FROM {{other}})
            FROM {{one}} a"""
        )
        if held == matched == right:
            return True
    return not key and digest(rows_of(one, table)) == digest(rows_of(other, table))
