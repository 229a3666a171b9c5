"""`make simulate`: plays many histories, or replays and shrinks one."""

import argparse
import gc
import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.simulation.generate import generate
from tests.simulation.model.judge import judge
from tests.simulation.old_faults import FAULTS
from tests.simulation.report import as_json, timeline, transition_table
from tests.simulation.shrink import shrink
from tests.simulation.world import play


def try_seed(seed):
    history, transitions = generate(seed), Counter()
    return seed, judge(history, play(history, transitions)), transitions


def campaign(seeds, jobs):
    began, transitions, failed = time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(jobs, initializer=gc.freeze) as pool:
        for seed, complaints, taken in pool.map(try_seed, seeds, chunksize=10):
            transitions += taken
            failed += bool(complaints)
            for check, complaint in complaints.items():
                print(f"seed {seed}: {check}: {complaint}", flush=True)
    print(transition_table(transitions))
    print(f"{len(seeds):,} histories in {time.monotonic() - began:.0f} s on {jobs} core(s); {failed} failed")
    return failed


def find(fault, seeds):
    for seed in seeds:
        with FAULTS[fault]():
            if complaints := try_seed(seed)[1]:
                print(f"seed {seed}: {complaints}")
                return False
    print("no history has found it")
    return True


def replay(history, shrink_to):
    if shrink_to and (complaints := judge(history, play(history))):
        check = next(iter(complaints))
        history = shrink(history, lambda simpler: check in judge(simpler, play(simpler)))
        shrink_to.write_text(as_json(history))
    facts = play(history)
    print(as_json(history), timeline(facts), sep="\n")
    for check, complaint in (complaints := judge(history, facts)).items():
        print(f"{check}: {complaint}")
    return len(complaints)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many cores to use")
    parser.add_argument("--replay", metavar="SEED_OR_FILE", help="play one history, and print all that happened")
    parser.add_argument("--shrink", type=Path, metavar="FILE", help="with --replay: shrink it first, and save it here")
    parser.add_argument("--find", choices=FAULTS, help="put an old fault back, and print the first seed that finds it")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.histories)
    if options.find:
        return find(options.find, seeds)
    if options.replay is None:
        return campaign(seeds, options.jobs)
    is_seed = options.replay.isdigit()
    return replay(
        generate(int(options.replay)) if is_seed else json.loads(Path(options.replay).read_text()), options.shrink
    )


if __name__ == "__main__":
    sys.exit(bool(main()))
