"""Apps, their tokens and executors, and the nodes that lead them."""

from collections import Counter

from tickwheel.errors import Conflict
from tickwheel.model.apps import APP_SPEC, AppInfo, ExecutorInfo, NodeInfo
from tickwheel.model.runs import OPEN
from tickwheel.model.values import from_ms
from tickwheel.service.access import Caller, digest, new_token
from tickwheel.service.edits import Edit, Edits
from tickwheel.service.lookup import app_filter, find_app
from tickwheel.store import cluster, definitions, history, ledger
from tickwheel.store.database import Tx
from tickwheel.store.definitions import TokenRow


class Apps:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self.context = edits.context
        self.db = self.context.db

    async def all(self, caller: Caller, name: str | None = None) -> list[AppInfo]:
        async with self.db.read() as tx:
            app_id = await app_filter(tx, caller, name)
            only = None if app_id is None else [app_id]
            rows = await definitions.apps(tx, only)
            jobs = await definitions.job_counts(tx, app_id)
            online = Counter(row.app_id for row in await ledger.executors(tx, only) if row.profile.online)
            with_token = {token.app_id for token in await definitions.tokens(tx)}
            leaders = {row.app_id: row.node_id for row in await cluster.leaders(tx)}
        return [
            AppInfo(
                id=row.id,
                name=row.name,
                **APP_SPEC.dump_python(APP_SPEC.validate_json(row.spec)),
                has_token=row.id in with_token,
                has_xxl_token=row.xxl_token is not None,
                jobs=jobs.get(row.id, 0),
                executors=online[row.id],
                leader=leaders.get(row.id),
            )
            for row in sorted(rows, key=lambda row: row.name)
        ]

    async def new_token(self, caller: Caller, name: str) -> str:
        """The app's earlier token stops working, and executors that connected with it are hung up on."""
        caller.need_admin("make a token")
        token = new_token()

        async def compare(tx: Tx, edit: Edit) -> None:
            edit.tokens.append(TokenRow(digest(token), (await find_app(tx, caller, name)).id, edit.now))

        await self.edits.make(compare)
        return token

    async def delete(self, caller: Caller, name: str) -> None:
        caller.need_admin("delete an app")
        async with self.db.write() as tx:
            await cluster.take(tx, cluster.DEFINITIONS, 1)
            app = await find_app(tx, caller, name)
            if count := (await definitions.job_counts(tx, app.id)).get(app.id):
                raise Conflict(f"app {name} still has {count} job(s); delete them first")
            if await history.has_runs_in(tx, app.id, OPEN):
                raise Conflict(f"app {name} has runs that have not ended; wait for them or kill them")
            await definitions.delete_app(tx, app.id)
        self.context.engine.leadership.alarm.ring()

    async def executors(self, caller: Caller, app: str | None = None) -> list[ExecutorInfo]:
        async with self.db.read() as tx:
            app_id = await app_filter(tx, caller, app)
            rows = await ledger.executors(tx, None if app_id is None else [app_id])
            names = {row.id: row.name for row in await definitions.apps(tx)}
        found = [
            ExecutorInfo(
                app=names[app_id],
                name=name,
                link=profile.link,
                online=profile.online,
                draining=profile.draining,
                handlers=None if profile.handlers is None else sorted(profile.handlers),
                pools=profile.pools,
                joined_at=from_ms(profile.joined_at),
            )
            for app_id, name, profile in rows
            if app_id in names
        ]
        return sorted(found, key=lambda executor: (executor.app, executor.name))

    async def nodes(self, caller: Caller) -> list[NodeInfo]:
        caller.need_admin("list the nodes")
        async with self.db.read() as tx:
            nodes, leaders = await cluster.nodes(tx), await cluster.leaders(tx)
            names = {row.id: row.name for row in await definitions.apps(tx)}
        return [
            NodeInfo(
                id=node.id,
                address=node.address,
                version=node.version,
                started_at=from_ms(node.started_at),
                seen_at=from_ms(node.seen_at),
                clock_offset_ms=node.clock_offset_ms,
                leaving=node.leaving,
                apps=sorted(names[row.app_id] for row in leaders if row.node_id == node.id and row.app_id in names),
            )
            for node in nodes
        ]
