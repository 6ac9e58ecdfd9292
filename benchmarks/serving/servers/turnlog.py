"""`app` is for `turnlog serve`, and `mounted` for uvicorn. The last release runs this too."""

from fastapi import FastAPI

from benchmarks.serving.servers import API, DSN, MODEL
from benchmarks.systems.turnlog import lookup
from turnlog import AnthropicModel, OpenAIModel, Turnlog

_model = AnthropicModel(MODEL) if API == "anthropic" else OpenAIModel(MODEL, api=API)  # type: ignore[arg-type]
app = Turnlog(DSN, model=_model, tools=[lookup])


def mounted() -> FastAPI:
    host = FastAPI()
    host.include_router(app.router())
    return host
