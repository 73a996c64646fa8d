import statistics
from workloads import Workload, ceiling

Workload(games=2).speed()
print(statistics.median(Workload().speed() for _ in range(3)), ceiling(64, 2))
