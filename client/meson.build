# All but main.c, so that tests can link it. A line each.
client_sources = files(
  'calltree.c',
  'change.c',
  'commands/binaries.c',
  'commands/diff.c',
  'commands/dump.c',
  'commands/push.c',
  'commands/record.c',
  'commands/status.c',
  'commands/timeline.c',
  'commands/top.c',
  'connection.c',
  'formats/comparison.c',
  'formats/folded.c',
  'formats/html.c',
  'formats/json.c',
  'formats/pprof.c',
  'formats/prometheus.c',
  'formats/report.c',
  'formats/speedscope.c',
  'help.c',
  'history.c',
  'measure.c',
  'moment.c',
  'options.c',
  'output.c',
  'progress.c',
  'selectors.c',
  'spikes.c',
  'table.c',
  'tally.c',
  'text.c',
  'top/draw.c',
  'top/flame.c',
  'top/keys.c',
  'top/loop.c',
  'top/paint.c',
  'top/rows.c',
)
client_deps = [
  common,
  zlib,
  dependency('libprotobuf-c'),
  dependency('ncursesw'),
]

protoc_c = find_program('protoc-c', native: true)
client_sources += custom_target(
  input: 'formats/pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [protoc_c, '--c_out=@OUTDIR@', '-I', meson.current_source_dir() / 'formats', 'pprof.proto'],
)

# The flame graph page, as lists of bytes for formats/html.c to include.
foreach name : ['flame.html', 'flame.js']
  client_sources += custom_target(
    input: 'formats' / name,
    output: name + '.inc',
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed -E "s/[0-9]+/&,/g"', '@INPUT@'],
    capture: true,
  )
endforeach

push_dir = get_option('prefix') / get_option('libexecdir') / 'profd'
client = declare_dependency(
  link_with: static_library('client', client_sources, dependencies: client_deps,
                            c_args: '-DPROFD_PUSH_DIR="@0@"'.format(push_dir)),
  dependencies: client_deps,
)
profctl = executable('profctl', 'main.c', dependencies: client, install: true)
subdir('push')
