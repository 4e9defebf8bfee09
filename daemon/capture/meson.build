daemon_sources += files(
  'cpus.c', 'intake.c', 'merge.c', 'pace.c', 'queue.c', 'refusal.c', 'ring.c',
  'sample.c', 'sampler.c', 'source.c',
  'worker.c',
)
