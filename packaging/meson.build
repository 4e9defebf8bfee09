# As an example only: in /etc, each `meson install` would overwrite the user's settings.
install_data('profd.conf', install_dir: get_option('datadir') / 'doc/profd/examples')
install_data('completions/profctl.bash', rename: 'profctl',
             install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('completions/_profctl', install_dir: get_option('datadir') / 'zsh/site-functions')
