executable('wire', 'wire.c', dependencies: common)
executable('bench_history', 'bench_history.c', dependencies: daemon)
executable('replay', 'replay.c', dependencies: daemon)
