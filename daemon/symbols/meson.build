daemon_sources += files(
  'advice.c', 'chunk.c', 'debuginfod.c', 'demangler.c', 'files.c', 'helper.c', 'jobs.c', 'lookup.c',
  'namedb.c', 'namedb_rows.c', 'places.c', 'symbols.c', 'visit.c',
  'helper/demangle.c', 'helper/dwarf.c', 'helper/fetch.c', 'helper/image.c', 'helper/main.c',
  'helper/plt.c', 'helper/sandbox.c', 'helper/symtab.c', 'helper/table.c', 'helper/wire.c',
)
daemon_deps += [
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
  dependency('liblzma'),
  dependency('libcurl').partial_dependency(compile_args: true),
]
