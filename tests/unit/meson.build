# test_NAME.c, a line each.
daemon_tests = [
  'config',
  'quantity',
  'capture',
  'cfi',
  'errand',
  'processes',
  'x86',
  'arm',
  'symbol_table',
  'symbol_helper',
  'query',
  'store',
  'store_model',
  'jit',
  'kernel_names',
  'lbr',
  'ledger',
]

client_tests = [
  'calltree',
  'moment',
  'text',
  'wire',
]

foreach name : daemon_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [daemon, cmocka]),
       timeout: 300)
endforeach
foreach name : client_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [client, cmocka]),
       timeout: 300)
endforeach
executable('list_symbols', 'list_symbols.c', dependencies: daemon)
executable('compare_libdwfl', 'compare_libdwfl.c', dependencies: daemon)
executable('compare_inference', 'compare_inference.c', dependencies: daemon)
executable('check_arm_rules', 'check_arm_rules.c', dependencies: daemon)
