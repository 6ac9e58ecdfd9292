"""Reads the embeddings that events carried."""

from collections.abc import Collection

from turnlog.projections.memory.graph import Graph


def checksums(graph: Graph) -> dict[int, tuple[int, int]]:
    """For each scope that has entries, a value that changes when they do."""
    rows = graph.sql.rows_in("SELECT scope, entries, checksum FROM {memory_scopes} WHERE scope IN (...)", graph.scopes)
    return {scope: (entries, checksum) for scope, entries, checksum in sorted(rows)}


def live_positions(graph: Graph, scope: int) -> list[tuple[int, int]]:
    """For each live node, the position of its newest statement and the node's key, newest first."""
    statement = "SELECT position, node FROM {memory_nodes} WHERE scope = ? AND live = 1 ORDER BY position DESC"
    return graph.sql.rows(statement, [scope])


def stored_vectors(graph: Graph, nodes: Collection[int], model: str) -> dict[tuple[int, int], bytes]:
    rows = graph.sql.rows_in(
        """SELECT n.position, n.node, embedding FROM {memory_nodes} n JOIN {memory_statements} s
        ON s.position = n.position WHERE stated_whole = 1 AND embedding_model = ? AND n.node IN (...)""",
        nodes,
        [model],
    )
    return {(position, node): bytes(vector) for position, node, vector in rows}
