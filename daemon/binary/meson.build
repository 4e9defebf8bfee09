daemon_sources += files('gopcln.c', 'origin.c', 'sections.c')
daemon_sources += files('debugfile.c', 'debugfile_facts.c')
daemon_sources += files('binaries.c', 'binary.c', 'exidx.c', 'fde.c', 'layout.c', 'loader.c', 'mapping.c', 'tables.c', 'vdso.c')
