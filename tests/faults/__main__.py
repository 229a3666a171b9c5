"""Run a cluster under load, make faults, and judge the promises by what the executors wrote down."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.faults import campaign, faults
from tests.faults.judge import judge
from tests.faults.report import report
from tests.faults.rig import Rig
from tests.faults.sabotage import SABOTAGES
from tests.support.clocks import faketime_library
from tests.support.databases import SERVERS, Mysql


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--db", choices=SERVERS, default="postgresql")
    parser.add_argument("--faults", type=int, default=201, help="make at least so many (default: 201)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=faults.BY_NAME, metavar="FAULT", help="just these, each alone")
    parser.add_argument("--distance", type=int, default=0, metavar="MS", help="of the database, with --only")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="run nodes that break a rule, to see the suite fail")
    options = parser.parse_args()
    for program, title in (
        (SERVERS[options.db].program(), SERVERS[options.db].title),
        (faketime_library(), "libfaketime"),
    ):
        if not program:
            parser.error(f"{title} is not installed")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="tickwheel-faults-"))
    print(f"Logs and records are in {folder}, and stay there if a promise is broken.", flush=True)
    standby = options.db == "postgresql" or Mysql.is_mariadb()  # a replica is set up with MariaDB's statements
    with Rig(options.db, folder, standby=standby, seed=options.seed, sabotage=options.sabotage) as rig:
        rig.move_database(options.distance if options.only else 0)
        for name in options.only or ():
            campaign.alone(rig, faults.BY_NAME[name], timed=faults.BY_NAME[name] in campaign.TIMED)
        if not options.only:
            campaign.campaign(rig, options.faults)
        print("Waiting for the open runs to end, which takes about 100 s if an XXL run is in doubt.", flush=True)
        verdict = judge(rig)
    print(f"\n{options.db}, seed {options.seed}\n{report(rig, verdict)}")
    if verdict.broken:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
