"""The programs that call and work for each contender. Each runs in its own process, with its own packages.

A driver is a command that takes one more word. BENCH_URL is its PostgreSQL, and BENCH_ARRIVALS a file.

install  Creates the tables, and ends.
work     Runs tasks until it is killed. A task's one argument is a whole number, its key. The handler does nothing
         but note the key and the time, as bench/arrivals.py does.
call     Opens BENCH_CALLERS connections and prints a line. Then it reads one JSON `Order` from each line of its input,
         carries it out as `callers.py` does, and prints one JSON answer.
"""
