"""The cluster's name and zone."""

from tickwheel.model.cluster import ClusterInfo
from tickwheel.service.context import Context
from tickwheel.store import cluster


async def about_cluster(context: Context) -> ClusterInfo:
    async with context.db.read() as tx:
        return ClusterInfo(name=(await cluster.settings(tx)).get(cluster.NAME), zone=context.engine.zone)
