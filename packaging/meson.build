# As an example only: in /etc, each `meson install` would overwrite the user's settings.
install_data('profd.conf', install_dir: get_option('datadir') / 'doc/profd/examples')
