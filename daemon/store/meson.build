daemon_sources += files(
  'backlog.c', 'blob.c', 'bucket.c', 'database.c', 'dictionary.c', 'epoch.c', 'folder.c',
  'schema.c', 'snapshot.c', 'store.c', 'upkeep.c', 'writer.c',
)
