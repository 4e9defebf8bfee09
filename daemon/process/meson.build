daemon_sources += files('cgroups.c', 'processes.c', 'procfs.c', 'space.c', 'threads.c')
