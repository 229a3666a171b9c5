"""The settlement example, with its own jobs file and handlers, through China's National Day week of 2026."""

import io
import runpy
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from tests.alerts.receivers import alert, incidents
from tests.support.world import World
from tickwheel import testing
from tickwheel.cli.jobsfile import read_jobs_file
from tickwheel.model.documents import DOCUMENT
from tickwheel.model.values import from_ms, to_ms

EXAMPLE = Path(__file__).parents[2] / "examples" / "settlement"
START = datetime(2026, 9, 30, 21, tzinfo=ZoneInfo("Asia/Shanghai"))
DAYS = [START.date() + timedelta(days=n) for n in range(13)]
LATE_ONCE, LATE_FOR_HOURS = (date(2026, 10, 8), 3), (date(2026, 10, 9), 5)


async def test_a_nightly_settlement(db_url, smtp, tmp_path, monkeypatch):
    for name, value in {"SETTLEMENT_TOKEN": "settlement-token", "OPS_MAIL_URL": smtp.url}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SETTLEMENT_DATA", str(tmp_path))
    handlers = runpy.run_path(str(EXAMPLE / "settlement.py"))
    document = read_jobs_file(io.BytesIO((EXAMPLE / "jobs.yaml").read_bytes()), "jobs.yaml")

    def deliver(day, shard):
        (tmp_path / str(day) / f"payments-{shard}.txt").write_text(f"{day.day}.25\n{shard}\n")

    for day in DAYS:
        (tmp_path / str(day)).mkdir()
        (tmp_path / str(day) / "refunds.txt").write_text("10\n20\n")
        for shard in range(8):
            if (day, shard) not in (LATE_ONCE, LATE_FOR_HOURS):
                deliver(day, shard)

    async with World(db_url, start=to_ms(START)) as world:
        await world.call("POST", "apply", DOCUMENT.dump_json(document, exclude_defaults=True))
        native = await world.native(app="settlement", auto=False, handlers=[job.handler for job in document.jobs])

        async def work_at(seconds):
            await world.jump(seconds)
            while orders := [order for order in native.got if order.run in native.held]:
                results = []
                for order in orders:
                    fields = {"due_at": from_ms(order.due_at), "shard_index": order.shard_index}
                    result = testing.call(handlers[order.handler], parents=order.parents or {}, **fields)
                    results.append([order.run, "succeeded" if result.succeeded else "failed", 0, 0, result.message])
                    native.held.remove(order.run)
                await native.report(results=results)
                await world.settle()
            await alert(world)

        for n, day in enumerate(DAYS):
            night = n * 86_400 + 3600
            await work_at(night)
            if day == LATE_ONCE[0]:
                deliver(*LATE_ONCE)
                await work_at(night + 300)
                assert await incidents(world) == []
            if day == LATE_FOR_HOURS[0]:
                await work_at(night + 300)
                await work_at(night + 900)
                (incident,) = await incidents(world, state="open")
                assert "payments-5.txt" in smtp.got[0][1].get_content()
                deliver(*LATE_FOR_HOURS)
                await work_at(night + 9000)  # past midnight
                await world.call("POST", f"runs/{incident['run_id']}/resume")
                await work_at(night + 9001)
            await work_at(night + 12_000)

        books = [run["message"] for run in await world.runs("close-books", "settlement") if run["state"] == "succeeded"]
        working = [date(2026, 9, 30), *(date(2026, 10, n) for n in (8, 9, 10, 12))]  # the 10th is a working Saturday
        assert books == [f"{day}: net {8 * day.day}.00" for day in working]
        shards = [order for order in native.got if order.job == "settle-payments"]
        assert sum(order.attempt == 1 for order in shards) == 8 * len(working)
        repeated = [(order.shard_index, order.attempt) for order in shards if order.attempt > 1]
        assert repeated == [(3, 2), (5, 2), (5, 3), (5, 4)]
        assert [each["resolution"] for each in await incidents(world)] == ["recovered"]
        assert smtp.subjects() == ["settlement/settle-payments failed", "settlement/settle-payments has recovered"]
