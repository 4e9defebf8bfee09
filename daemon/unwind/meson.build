daemon_sources += files(
  'cache.c', 'cfi.c', 'expression.c', 'host.c', 'jitcode.c', 'row.c', 'rules.c', 'step.c', 'walk.c',
  'x86.c', 'x86_decode.c', 'x86_flow.c',
  'arm.c', 'arm64.c', 'arm64_decode.c', 'arm_decode.c', 'arm_exidx.c', 'arm_flow.c', 'arm_go.c',
  'arm_infer.c', 'arm_mode.c', 'arm_state.c', 'thumb_decode.c',
)
