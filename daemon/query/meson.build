daemon_sources += files(
  'aggregate.c', 'cgroup.c', 'filter.c', 'naming.c', 'query.c', 'scan.c', 'status.c', 'timeline.c',
)
