daemon_sources += files('gopcln.c', 'origin.c', 'sections.c')
