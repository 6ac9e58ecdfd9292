"""A turn's spans and metrics. Needs opentelemetry-sdk. Run it: python examples/otel_spans.py"""

import asyncio

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from turnlog import Turnlog


async def main() -> None:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))  # Or an OTLP exporter.
    trace.set_tracer_provider(provider)
    async with Turnlog(":memory:", model="mock", metrics=True) as app:
        await app.as_user(tenant_id="shop", user_id="u1").ask("Hello")
        print(await app.metrics())
    provider.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
