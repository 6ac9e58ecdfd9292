"""A server for AG-UI clients. Needs ag-ui-protocol, fastapi, uvicorn and pyjwt.

Serve it:           turnlog serve --app ag_ui_server:app   (from this folder)
Or see an exchange: python examples/ag_ui_server.py
"""

import json
from typing import Any

from ai_sdk_server import app
from fastapi import FastAPI
from fastapi.testclient import TestClient

from turnlog import Caller


def main() -> None:
    api = FastAPI()
    api.include_router(app.router(["ag-ui"], auth=lambda: Caller("shop", "u1")))  # Put your own sign-in here.
    with TestClient(api) as browser:

        def run(run_id: str, **fields: Any) -> Any:
            body = {"threadId": "thread-1", "runId": run_id, "messages": [], **fields}
            reply = browser.post("/api/v1/ag-ui", json=body).raise_for_status()
            print(reply.text.replace("\n\n", "\n"))
            return json.loads(reply.text.strip().splitlines()[-1].removeprefix("data: "))["outcome"]

        outcome = run("run-1", messages=[{"id": "m1", "role": "user", "content": "Refund order 17"}])
        answer = {"status": "resolved", "payload": {"approved": True}}
        run("run-2", resume=[{"interruptId": interrupt["id"], **answer} for interrupt in outcome["interrupts"]])


if __name__ == "__main__":
    main()
