executable('wire', 'wire.c', dependencies: common)
