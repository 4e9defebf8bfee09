daemon_sources += files(
  'cache.c', 'cfi.c', 'expression.c', 'host.c', 'jitcode.c', 'row.c', 'rules.c', 'step.c', 'walk.c',
  'x86.c', 'x86_decode.c', 'x86_flow.c',
)
