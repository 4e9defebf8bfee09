libdw = dependency('libdw', version: '>= 0.188')
libelf = dependency('libelf')
sqlite = dependency('sqlite3')
zstd = dependency('libzstd')

daemon_sources = files('config.c', 'errand.c', 'status.c')
daemon_deps = [common, libdw, libelf, sqlite, zlib, zstd, dependency('inih'), dependency('libsystemd')]

# Includes point up this list, never down.
subdir('binary')
subdir('runtime')
subdir('store')
subdir('symbols')
subdir('query')
subdir('process')
subdir('unwind')
subdir('capture')
subdir('record')
subdir('server')

daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_deps),
  dependencies: daemon_deps,
)
profd = executable('profd', 'main.c', dependencies: daemon, install: true,
                   install_dir: get_option('sbindir'))
