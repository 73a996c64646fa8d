"""The tracker beside MLflow, Aim, Trackio and TensorBoard, in one run. Each time is its best."""

import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from machine import processor

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".venv-tracking-peers/bin/python"
PEERS = ("MLflow", "Aim", "Trackio", "TensorBoard")
POINTS = {"MLflow": 500, "Aim": 20_000, "TensorBoard": 20_000}  # the slow ones log for seconds too
MANY_RUNS, LONG_RUNS = (1000, 1), (100, 1000)
# For eelo alone: a task, a store, and one with ten times as much (or with 10,000 runs).
GROWTH = {
    "List ten times the runs": ("list", MANY_RUNS, (10_000, 1)),
    "Read ten times the runs": ("read", LONG_RUNS, (1000, 1000)),
    "Read ten times the points": ("read", LONG_RUNS, (100, 10_000)),
    "Read one run among 10,000, not 1": ("read_one", (1, 1), (10_000, 1)),
}


def call(name, task, folder, size):
    folder.mkdir(exist_ok=True)
    python = PEERS_PYTHON if name in PEERS else sys.executable
    command = [python, HERE / "trackers.py", name, task, folder, *map(str, size)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        sys.exit(f"{name} failed to {task}:\n{done.stderr[-2000:]}")
    return float(done.stdout.rpartition("Seconds:")[2].split()[0])


def compare(title, unit, times, target=5):
    fastest = min(PEERS, key=times.get)
    print(f"{title}: " + ", ".join(f"{name} {time:,.4g} {unit}" for name, time in times.items()))
    ratio = times[fastest] / times["Eelo"]
    print(f"  {ratio:.1f}x as fast as {fastest} (target {target}x)", flush=True)


def compare_listing(stores):
    """Lists without eelo's index, and then with every index built, in turns for 9 rounds."""

    def list_runs(name):
        return 1000 * call(name, "list", stores[name], MANY_RUNS)

    def list_cold():
        (stores["Eelo"] / "runs/.index").unlink(missing_ok=True)
        return list_runs("Eelo")

    cold = min(list_cold() for _ in range(3))
    rounds = [{name: list_runs(name) for name in stores} for _ in range(9)]
    times = {name: min(each[name] for each in rounds) for name in stores}
    compare("List 1,000 runs", "ms", times, target=3)
    ratio = statistics.median(each["Aim"] / each["Eelo"] for each in rounds)
    print(f"  {ratio:.1f}x as fast as Aim in the median round")
    print(f"  eelo's first listing, which builds its index: {cold:.0f} ms", flush=True)


def main(scratch):
    print(processor())

    def store(name, size):
        return scratch / f"{name}-{size[0]}-{size[1]}"

    def best(name, task, size):
        return min(call(name, task, store(name, size), size) for _ in range(3))

    def logging(name, points, task="log"):
        folders = (scratch / f"{task}-{name}-{points}-{i}" for i in range(3))
        return min(call(name, task, folder, (1, points)) for folder in folders) / points * 1e6

    stores = [(name, size) for size in (MANY_RUNS, LONG_RUNS) for name in (*PEERS, "Eelo")]
    stores += [("Eelo", size) for _, *sizes in GROWTH.values() for size in sizes]
    with ThreadPoolExecutor(2) as pool:  # untimed
        list(pool.map(lambda job: call(job[0], "fill", store(*job), job[1]), dict.fromkeys(stores)))

    times = {name: logging(name, POINTS.get(name, 100_000)) for name in ("Eelo", *PEERS)}
    compare("Log one point", "µs", times, target=9)
    bare = logging("Bare", 100_000)
    print(f"  {times['Eelo'] / bare:.2f}x a bare os.write, of {bare:.2f} µs (target 2.5x at most)")
    whole, apart = (logging("Eelo", 10_000, task) for task in ("dict", "means"))
    print(f"Log a dict of ten numbers: {whole:.1f} µs")
    print(
        f"  {whole / apart:.2f}x ten calls of stats.mean, of {apart:.1f} µs (target 1.5x at most)"
    )
    compare_listing({name: store(name, MANY_RUNS) for name in ("Eelo", *PEERS)})
    times_to_read = {name: 1000 * best(name, "read", LONG_RUNS) for name in ("Eelo", *PEERS)}
    compare("Read 100 x 1,000 points", "ms", times_to_read)

    internal = 1000 * best("Trackio", "configs", MANY_RUNS)
    print(f"Trackio's internal query for the params of 1,000 runs: {internal:.1f} ms")
    print("Growth in eelo's cost (targets: 10x at most, and 1x for the last)")
    print(f"  Log ten times the points: {10 * logging('Eelo', 1_000_000) / times['Eelo']:.1f}x")
    for title, (task, small, large) in GROWTH.items():
        print(
            f"  {title}: {best('Eelo', task, large) / best('Eelo', task, small):.1f}x", flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
