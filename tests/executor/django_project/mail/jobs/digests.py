import os

from shop.jobs import jobs as shop_jobs  # noqa: F401  (found twice, and included once)

from tickwheel import Jobs

jobs = Jobs()


@jobs.job(cron=os.environ.get("DIGEST_CRON", "0 7 1 1 *"))
def digest():
    return "sent"
