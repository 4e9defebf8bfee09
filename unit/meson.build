unit_dir = get_option('unitdir')
unit_paths = {
  'bindir': get_option('prefix') / get_option('bindir'),
  'sysconfdir': '/etc', # under any prefix, as profd reads /etc/profd.conf
  'sbindir': get_option('prefix') / get_option('sbindir'),
}

# NAME.in, a line each.
foreach name : [
  'profd.service',
  'profd-push.service',
]
  configure_file(input: name + '.in', output: name, configuration: unit_paths,
                 install_dir: unit_dir)
endforeach
install_data('profd.socket', install_dir: unit_dir)
install_data('profd.sysusers', rename: 'profd.conf', install_dir: 'lib/sysusers.d')
install_data('profd-push.sysusers', rename: 'profd-push.conf', install_dir: 'lib/sysusers.d')
install_data('profd-push.conf', install_dir: get_option('datadir') / 'doc/profd/examples')
