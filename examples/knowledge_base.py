"""A FastAPI and SQLAlchemy product with its own documents, events, mentions, read model and consumer.

Run it to see one conversation on SQLite. On PostgreSQL the service needs only data rights:

    DATABASE_URL=$OWNER_URL python knowledge_base.py set-up     # the product's own tables
    DATABASE_URL=$OWNER_URL turnlog migrate --app knowledge_base:chat
    DATABASE_URL=$SERVICE_URL uvicorn knowledge_base:api

Then `turnlog rebuild` and `turnlog verify`, as the owner, can run while it serves.
"""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import BigInteger, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from turnlog import Caller, Projector, Sql, Table, ToolContext, ToolError, TurnContext, Turnlog, tool
from turnlog.events import ErasedEvent, Event, Logged, TurnRatedEvent
from turnlog.testing import ScriptedModel, ToolCall

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///knowledge_base.db")
engine = create_engine(DATABASE_URL.replace("postgresql://", "postgresql+psycopg://"))
Session = sessionmaker(engine)


class OwnTables(DeclarativeBase):
    pass


class Document(OwnTables):
    __tablename__ = "documents"
    id: Mapped[int] = mapped_column(primary_key=True)
    tenant_id: Mapped[str]
    title: Mapped[str]
    body: Mapped[str]


class Complaint(OwnTables):
    __tablename__ = "complaints"
    record_id: Mapped[str] = mapped_column(primary_key=True)
    operation_id: Mapped[str]
    comment: Mapped[str | None]


class Views(DeclarativeBase):
    """Kept apart, so that neither `create_all` nor Alembic makes a table of that name."""


class Citation(Views):
    __tablename__ = "citations"
    position: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    document_id: Mapped[int] = mapped_column(BigInteger)
    cited_by: Mapped[str]


class DocumentCited(Event):
    type: ClassVar[str] = "docs.cited"
    schema_version: ClassVar[int] = 2
    upcasters: ClassVar = {1: lambda fields: {**fields, "cited_by": "assistant"}}  # At first, only it could cite.
    document_id: int
    cited_by: str


class AccessChecked(Event):
    type: ClassVar[str] = "docs.access_checked"
    internal: ClassVar[bool] = True
    document_id: int
    allowed: bool


class Citations(Projector):
    name = "citations"
    types = frozenset({DocumentCited.type, ErasedEvent.type})
    tables: ClassVar[Mapping[str, Table]] = {
        "citations": Table(
            "position BIGINT PRIMARY KEY, source_id TEXT, document_id BIGINT, cited_by TEXT",
            indexes=("(source_id)", "(document_id)"),
            view="citations",
        )
    }

    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        for logged in events:
            match logged.event:
                case DocumentCited(document_id=document_id, cited_by=cited_by):
                    row = [logged.position, logged.originator_id, document_id, cited_by]
                    sql.execute("INSERT INTO {citations} VALUES (?, ?, ?, ?)", row)
                case ErasedEvent(aggregate_ids=erased):
                    sql.rows_in("DELETE FROM {citations} WHERE source_id IN (...) RETURNING 1", erased)


def find(tenant_id: str, document_id: int) -> Document | None:
    if not 0 < document_id < 2**31:
        return None
    with Session() as session:
        return session.scalar(select(Document).filter_by(id=document_id, tenant_id=tenant_id))


def describe(ctx: TurnContext, document_id: str) -> str | None:
    """The id comes from the client, so the resolver decides whether this user may see the document."""
    document = find(ctx.tenant_id, int(document_id)) if document_id.isdecimal() and len(document_id) < 10 else None
    return document and f"{document.title}\n\n{document.body}"


@tool(idempotent=True)
def cite(ctx: ToolContext, document_id: int) -> str:
    """Read a document, and cite it in the answer."""
    document = find(ctx.tenant_id, document_id)
    ctx.emit(AccessChecked(document_id=document_id, allowed=document is not None))
    if document is None:
        raise ToolError("There is no such document.")
    ctx.emit(DocumentCited(document_id=document_id, cited_by="assistant"))
    return document.body


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    """Stands in for a real model, such as model="anthropic"."""
    yield ToolCall("cite", {"document_id": 1}) if request.messages[-1].role == "user" else "Within 30 days."


chat = Turnlog(
    DATABASE_URL,
    model=ScriptedModel(script),
    tools=[cite],
    events=[DocumentCited, AccessChecked],
    projectors=[Citations()],
    mentions={"document": describe},
)


@chat.consumer("complaints", types={TurnRatedEvent.type, ErasedEvent.type})
def file_complaints(logged: Logged) -> None:
    """An event may come twice, so each branch is safe to repeat."""
    with Session.begin() as session:
        match logged.event:
            case TurnRatedEvent(rating="down", operation_id=operation_id, comment=comment):
                comment = comment and comment.replace("\0", "")  # PostgreSQL can't hold NUL.
                session.merge(Complaint(record_id=logged.originator_id, operation_id=operation_id, comment=comment))
            case ErasedEvent(aggregate_ids=erased):
                session.query(Complaint).filter(Complaint.record_id.in_(erased)).delete()


async def signed_in(x_user: Annotated[str, Header()]) -> Caller:
    """Stands in for your own sign-in."""
    return Caller(tenant_id="shop", user_id=x_user)


api = FastAPI()
api.include_router(chat.router(["chat", "streams", "lifecycle"], auth=signed_in))


@api.post("/conversations/{stream_id}/pins/{document_id}", status_code=204)
async def pin(stream_id: str, document_id: int, caller: Annotated[Caller, Depends(signed_in)]) -> None:
    # Check before recording: an event that a projector can't fold stops it for every user.
    if await run_in_threadpool(find, caller.tenant_id, document_id) is None:
        raise HTTPException(404, "There is no such document.")
    cited = DocumentCited(document_id=document_id, cited_by="user")
    client = chat.as_user(caller.tenant_id, caller.user_id)
    await client.record(cited, stream_id=stream_id, idempotency_key=f"pin {stream_id} {document_id}")


@api.get("/most-cited")
def most_cited(caller: Annotated[Caller, Depends(signed_in)]) -> dict[str, int]:
    """The product's own table, joined to the read model's view."""
    counts = select(Document.title, func.count()).join(Citation, Citation.document_id == Document.id)
    with Session() as session:
        found = session.execute(counts.where(Document.tenant_id == caller.tenant_id).group_by(Document.title))
        return dict(found.tuples().all())


def set_up() -> None:
    OwnTables.metadata.create_all(engine)
    with Session.begin() as session:
        session.merge(Document(id=1, tenant_id="shop", title="Returns", body="Return anything within 30 days."))
        session.merge(Document(id=2, tenant_id="shop", title="Shipping", body="We ship on weekdays."))


def show_one_conversation() -> None:
    from fastapi.testclient import TestClient

    with TestClient(api, headers={"X-User": "ann"}) as browser:
        message = {"message": "Can I return it?", "strategyId": "help", "mentions": [{"type": "document", "id": "2"}]}
        turn = f"/api/v1/operations/{browser.post('/api/v1/chat', json=message).json()['operationId']}"
        print(browser.get(f"{turn}/subscribe").text)
        browser.post("/conversations/help/pins/2").raise_for_status()
        browser.post(f"{turn}/rating", json={"rating": "down", "comment": "Too short"}).raise_for_status()
        assert browser.portal
        browser.portal.call(chat.query, "citations", "SELECT 1")  # A view lags by a moment, and a query catches it up.
        print("Most cited:", browser.get("/most-cited").json())
    with Session() as session:
        print("Complaints:", session.scalars(select(Complaint.comment)).all())


if __name__ == "__main__":
    set_up()
    if sys.argv[1:] != ["set-up"]:
        show_one_conversation()
    engine.dispose()
