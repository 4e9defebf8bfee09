# All but main.c, so that tests can link it. A line each.
client_sources = files(
  'connection.c',
  'help.c',
  'moment.c',
  'options.c',
  'output.c',
  'selectors.c',
)
client_deps = [common, zlib]

client = declare_dependency(
  link_with: static_library('client', client_sources, dependencies: client_deps),
  dependencies: client_deps,
)
profctl = executable('profctl', 'main.c', dependencies: client, install: true)
