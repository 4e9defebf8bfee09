daemon_sources += files('database.c')
