daemon_sources += files(
  'backlog.c', 'blob.c', 'bucket.c', 'database.c', 'dictionary.c', 'epoch.c', 'folder.c',
  'index.c', 'schema.c', 'snapshot.c', 'store.c', 'tree.c', 'upkeep.c', 'writer.c',
)
