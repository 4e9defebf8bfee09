import re

from harness import BUILD, PROFD, ROOT


def test_meson_install_gives_a_service_that_finds_its_program(space):
    space.shell(f"meson install -C '{BUILD}' --no-rebuild --destdir {space.folder}/root")
    prefix = space.folder / "root/usr/local"
    service = (prefix / "lib/systemd/system/profd.service").read_text()
    program = re.search(r"^ExecStart=(.*)", service, re.MULTILINE)[1]
    assert space.shell(f"root{program} --version").startswith("profd ")
    for name in ("bin/profctl", "lib/systemd/system/profd.socket", "lib/sysusers.d/profd.conf",
                 "share/man/man8/profd.8", "share/man/man5/profd.conf.5"):
        assert (prefix / name).is_file()
    assert not (space.folder / "root/etc").exists()


def test_the_example_and_manual_pages_have_every_setting_and_its_default(space):
    usage = space.shell(f"'{PROFD}' --help").partition("--config")[0]
    settings = re.findall(r"^  --(\S+) .*?(?:\((\S+)\))?$", usage, re.MULTILINE)
    example = (ROOT / "packaging/profd.conf").read_text()
    assert sorted(re.findall(r"^#(\S+) = ?(.*)", example, re.MULTILINE)) == sorted(settings)
    for name, _ in settings:
        assert f"\n*--{name}* " in (ROOT / "docs/profd.8.scd").read_text()
        assert f"\n*{name}* = " in (ROOT / "docs/profd.conf.5.scd").read_text()

    (space.folder / "conf").write_text(re.sub(r"(?m)^#(?=\S)", "", example))
    assert space.shell(f"'{PROFD}' --config conf --check-config") == "conf is valid\n"
