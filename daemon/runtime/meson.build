daemon_sources += files(
  'jit.c', 'jit_file.c', 'jit_format.c', 'jit_pass.c', 'jit_table.c',
  'kallsyms.c', 'kernel.c', 'kernel_reading.c', 'ksymbols.c',
)
