daemon_sources += files('gopcln.c', 'origin.c', 'sections.c')
daemon_sources += files('debugfile.c', 'debugfile_facts.c')
