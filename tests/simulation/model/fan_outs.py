"""A job with `for_each` has one shard for each item that its parent returned."""

import json

from tests.simulation.model.story import describe, workflow_of


def _fan_outs(story):
    """Each fire that followed its parent, with what that parent may have returned: a list, or else None."""
    for rows in story.fires.values():
        parent = story.jobs[rows[0].job]["spec"].get("for_each", "").partition("/")[2]
        if parent and rows[0].cause == "parent":
            sources = [
                row
                for row in story.rows_of[parent]
                if workflow_of(row) == workflow_of(rows[0]) and row.state == "succeeded"
            ]
            yield rows, [_list_of(story, row) for row in sources]


def _list_of(story, row):
    execution = story.execution_of.get(row.id)
    return execution.returned if execution and row.shard_total == 1 and isinstance(execution.returned, list) else None


def every_item_has_its_shard(story):
    """That no shard is missing, and that none starts twice, is checked as for all shards."""
    for rows, lists in _fan_outs(story):
        started = [story.execution_of[row.id] for row in rows if row.id in story.execution_of]
        if started and not any(items and all(_has_its_item(each, items) for each in started) for items in lists):
            seen = [(each.shard, each.total, each.params) for each in started]
            yield f"{describe(rows[0])} ran with {seen}, and its parent returned {lists}"


def _has_its_item(execution, items):
    try:
        return execution.total == len(items) and json.loads(execution.params) == items[execution.shard]
    except (ValueError, IndexError):
        return False


def a_fire_without_items_says_why(story):
    for rows, lists in _fan_outs(story):
        records = [row for row in rows if row.state != "skipped"]
        possible = {("failed", "bad_items")} if None in lists else set()
        possible |= {("succeeded", None)} if [] in lists else set()
        for row in records:
            has_no_items = row.shard_total == 0 or row.reason == "bad_items" or not any(lists)
            if has_no_items and (row.shard_total or (row.state, row.reason) not in possible):
                yield f"{describe(row)} has {row.shard_total} shards, and its parent returned {lists}"
        if sum(row.shard_total == 0 for row in records) > len(lists):
            yield f"{describe(rows[0])} has more records than its parent had results: {lists}"
    for row in story.rows.values():
        if row.shard_total == 0 and (row.id in story.execution_of or "for_each" not in story.jobs[row.job]["spec"]):
            yield f"{describe(row)} has no shards"


CHECKS = [every_item_has_its_shard, a_fire_without_items_says_why]
