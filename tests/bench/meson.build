executable('wire', 'wire.c', dependencies: common)
executable('bench_history', 'bench_history.c', dependencies: daemon)
