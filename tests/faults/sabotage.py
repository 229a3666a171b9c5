"""`python -m tests.faults.sabotage NAME[,NAME] server ...` runs a node that breaks rules, for the suite to notice."""

import asyncio
import sys


def send_without_raising_the_mark():
    from tickwheel.engine.app import due_times
    from tickwheel.store import cluster

    save = cluster.save_leaders

    def raise_it_in_memory_only(app, mark):
        app.marks_ahead.discard(mark)
        app.mark = max(app.mark, mark)

    due_times.raise_mark = raise_it_in_memory_only
    cluster.save_leaders = lambda tx, rows: save(tx, [row._replace(mark=0) for row in rows])


def acknowledge_before_committing():
    from tickwheel.service.runs.triggers import Triggers
    from tickwheel.service.xxl.executors import XxlExecutors

    pending = set()

    def write_behind(method):
        async def later(*arguments):
            await asyncio.sleep(2)
            await method(*arguments)

        async def answer_at_once(*arguments, **_):
            pending.add(asyncio.create_task(later(*arguments)))
            return []

        return answer_at_once

    Triggers.trigger = write_behind(Triggers.trigger)
    XxlExecutors.deliver = write_behind(XxlExecutors.deliver)


def drop_triggers_of_a_busy_job():
    from tickwheel.engine.app import overlap

    overlap._counts_against_limit = lambda fire: True


def give_up_an_executor_as_soon_as_its_link_breaks():
    from tickwheel.engine.app import membership, native

    def check(app, executor):
        if not executor.profile.online:
            membership.remove(app, executor, may_return=True)

    native.check = check


def stop_planning_without_a_word():
    from tickwheel.engine.planning.scan import Scan

    read_page, pages = Scan.read_page, []

    async def read_only_the_first_pages(*arguments):
        if len(pages) >= 2:
            arguments = (*arguments[:2], set(), set())
        if page := await read_page(*arguments):
            pages.append(page)
        return page

    Scan.read_page = read_only_the_first_pages


def confirm_a_cancel_and_keep_the_timer():
    from tickwheel.engine.app import timers

    timers.cancel = lambda *_: None


def ignore_the_limits_of_jobs():
    from tickwheel.engine.app import limits

    limits.in_the_way = lambda *_: None


SABOTAGES = {
    "mark": send_without_raising_the_mark,
    "acknowledge": acknowledge_before_committing,
    "drop": drop_triggers_of_a_busy_job,
    "overlap": give_up_an_executor_as_soon_as_its_link_breaks,
    "stall": stop_planning_without_a_word,
    "cancel": confirm_a_cancel_and_keep_the_timer,
    "limits": ignore_the_limits_of_jobs,
}

if __name__ == "__main__":
    from tickwheel.cli import main

    for name in sys.argv[1].split(","):
        SABOTAGES[name]()
    main(sys.argv[2:])
