"""What every benchmark shares: clocks, peak memory and the printed table."""

import subprocess
import sys
import time

import psutil


def seconds(function):
    """Wall time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def side_by_side(contenders, repeats=5):
    """Least warm time of each named function, taking turns so that all meet the same load."""
    for function in contenders.values():
        function()
    rounds = [{name: seconds(function) for name, function in contenders.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def run_process(*arguments, **options):
    """Wall time and peak resident megabytes of `python ARGUMENTS` in a new process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], **{"stdout": subprocess.DEVNULL, **options})
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.perf_counter() - start, peak / 1e6


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is there."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print(
            "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
