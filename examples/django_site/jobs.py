"""Jobs that use Django's models. From this folder:

python -m django migrate --settings settings
tickwheel dev jobs:executor --django settings
"""

from django.contrib.sessions.models import Session

from tickwheel import Executor, Run

executor = Executor("site")


@executor.job(every="2s")
def purge_sessions(run: Run) -> str:
    count, _ = Session.objects.filter(expire_date__lt=run.due_at).delete()
    return f"purged {count} sessions"


@executor.job(every="2s")
async def count_sessions(run: Run) -> str:
    return f"counted {await Session.objects.acount()} sessions"
