"""A program that uses Sentry and OpenTelemetry. Each of its processes appends what they send to files."""

import asyncio
import json
import os
import time
from dataclasses import dataclass

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from sentry_sdk.integrations.atexit import AtexitIntegration

from tickwheel import Executor, Retry

executor = Executor(os.environ["APP"])


class HeldUntilFlushed(sentry_sdk.Transport):
    events = ()

    def capture_envelope(self, envelope):
        self.events += (event,) if (event := envelope.get_event()) else ()

    def flush(self, timeout, callback=None):
        with open(f"{os.environ['SCRATCH']}/events-{os.getpid()}", "a") as file:
            file.writelines(json.dumps(event) + "\n" for event in self.events)
        self.events = ()


# Neither SDK flushes by itself here, so what arrives shows that the executor did.
sentry_sdk.init(
    "http://key@127.0.0.1:1/1",
    transport=HeldUntilFlushed,
    disabled_integrations=[AtexitIntegration()],
    auto_enabling_integrations=False,
)
provider = TracerProvider(shutdown_on_exit=False)
spans = open(f"{os.environ['SCRATCH']}/spans-{os.getpid()}", "a")  # noqa: SIM115
exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(None) + "\n")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)


@dataclass
class Card:
    number: int


@executor.around_run
async def tag(run):
    sentry_sdk.set_tag("hooked", run.job)
    yield


@executor.task
def in_worker(run, card: Card):
    try:
        raise ValueError("declined")
    except ValueError:
        run.log.exception("logged too")
        raise


@executor.task(isolation="thread", retries=1, retry_delay="1ms")
def in_thread(run):
    raise Retry() if run.attempt == 1 else KeyError("gone")


@executor.task
async def on_loop(run):
    raise OSError("down")


@executor.task
async def waits(run):
    run.log.info("pids: 0")
    await asyncio.sleep(600)


@executor.task(timeout="100ms", isolation="thread")
def slow(run):
    while not run.cancelled:
        time.sleep(0.005)
    raise RuntimeError("stopped")


@executor.task
def dies(run):
    os._exit(3)


@executor.task
def parent(run):
    with trace.get_tracer("shop").start_as_current_span("query"):
        pass


@executor.job(depends_on=["parent"], overlap="allow")
async def child(run):
    pass
